"""Whether a file is one that other tools will accept."""

from pathlib import Path

import onnx

from enginesmith.common.errors import StageError
from enginesmith.common.runners.onnx_runtime import OnnxRuntime


def checker_rejection(path: Path) -> str | None:
    """Why the full ONNX checker refuses the file, if it does."""
    try:
        onnx.checker.check_model(path.resolve(), full_check=True)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError) as error:
        return f"it fails the ONNX checker: {str(error).strip().splitlines()[0]}"
    return None


def runtime_rejection(path: Path) -> str | None:
    """Why ONNX Runtime cannot load the file, if it cannot."""
    try:
        OnnxRuntime(path, optimize=False)
    except StageError as error:
        return str(error)
    return None
