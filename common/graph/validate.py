"""Whether a file is one that other tools will accept."""

from pathlib import Path

import onnx


def checker_rejection(path: Path) -> str | None:
    """Why the full ONNX checker refuses the file, if it does."""
    try:
        onnx.checker.check_model(path.resolve(), full_check=True)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError, ValueError) as error:
        return f"it fails the ONNX checker: {str(error).strip().splitlines()[0]}"
    return None
