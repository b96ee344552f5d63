"""Quantises with another tool: `quantize_peers.py TOOL PRECISION IN.onnx SAMPLES OUT.onnx`."""

import sys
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


def convert(tool: str, precision: str, source: str, samples: str, target: str) -> None:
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
    convert(*sys.argv[1:6])
