"""Converts with another tool: `peer_tools.py TOOL PRECISION IN.onnx SAMPLES OUT.onnx`."""

import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx
from onnxruntime import quantization


class _Reader(quantization.CalibrationDataReader):
    def __init__(self, folder: str) -> None:
        self._files = sorted(Path(folder).glob("*.npz"))
        self.rewind()

    def rewind(self) -> None:
        self._left = iter(self._files)

    def get_first(self) -> dict[str, np.ndarray]:
        return dict(np.load(self._files[0]))

    def get_next(self) -> dict[str, np.ndarray] | None:
        return next((dict(np.load(file)) for file in self._left), None)


def to_fp16(tool: str, source: str, samples: str) -> onnx.ModelProto:
    if tool == "onnxconverter-common":
        from onnxconverter_common import float16

        return float16.convert_float_to_float16(onnx.load(source), keep_io_types=True)
    if tool == "ONNX Runtime":
        from onnxruntime.transformers.float16 import convert_float_to_float16

        return convert_float_to_float16(onnx.load(source), keep_io_types=True)
    from modelopt.onnx.autocast import convert_to_mixed_precision
    from polygraphy.json import save_json

    limit = {"data_max": 65504} if "65504" in tool else {}
    with tempfile.NamedTemporaryFile(suffix=".json") as feeds:
        save_json(list(iter(_Reader(samples).get_next, None)), feeds.name)
        return convert_to_mixed_precision(
            source, keep_io_types=True, calibration_data=feeds.name, **limit
        )


def to_8_bits(tool: str, precision: str, source: str, samples: str, target: str) -> None:
    """ONNX Runtime's is in the form that TensorRT takes, and leaves all but products alone."""
    if tool == "ONNX Runtime":
        products = ["Conv", "Gemm", "MatMul"]
        options = {"ActivationSymmetric": True, "QuantizeBias": False, "MatMulConstBOnly": True}
        quantization.quantize_static(
            source,
            target,
            _Reader(samples),
            op_types_to_quantize=products,
            per_channel=True,
            extra_options=options | {"OpTypesToExcludeOutputQuantization": products},
        )
        return
    from modelopt.onnx.quantization import quantize

    quantize(
        source,
        precision,
        calibration_data_reader=_Reader(samples),
        calibration_method="max" if tool.endswith("max") else None,
        high_precision_dtype="fp32" if tool.endswith("FP32") else "fp16",
        calibration_eps=["cpu"],
        output_path=target,
    )
    onnx.save(onnx.load(target), target)  # As one file


if __name__ == "__main__":
    tool, precision, source, samples, target = sys.argv[1:]
    if precision == "fp16":
        onnx.save(to_fp16(tool, source, samples), target)
    else:
        to_8_bits(tool, precision, source, samples, target)
