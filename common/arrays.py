"""Named arrays, the one currency between runners, samples and metrics."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

Arrays = Mapping[str, np.ndarray]

# PyTorch, ONNX Runtime, emulated FP16 and TensorRT all have this one shape.
Runner = Callable[[Arrays], Arrays]


@dataclass(frozen=True, eq=False)
class Sample:
    """One set of inputs, and a name by which the user knows it."""

    name: str
    inputs: Arrays


def is_float(array: object) -> bool:
    return isinstance(array, np.ndarray) and array.dtype.kind == "f"
