"""Converts with one of the other tools: `fp16_peers.py TOOL IN.onnx SAMPLES.json OUT.onnx`."""

import sys

import onnx


def convert(tool: str, source: str, samples: str) -> onnx.ModelProto:
    if tool == "onnxconverter-common":
        from onnxconverter_common import float16

        return float16.convert_float_to_float16(onnx.load(source), keep_io_types=True)
    if tool == "ONNX Runtime":
        from onnxruntime.transformers.float16 import convert_float_to_float16

        return convert_float_to_float16(onnx.load(source), keep_io_types=True)
    from modelopt.onnx.autocast import convert_to_mixed_precision

    limit = {"data_max": 65504} if "65504" in tool else {}
    return convert_to_mixed_precision(source, keep_io_types=True, calibration_data=samples, **limit)


if __name__ == "__main__":
    onnx.save(convert(*sys.argv[1:4]), sys.argv[4])
