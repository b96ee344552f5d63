"""Named arrays, the one currency between runners, samples and metrics."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

_Item = TypeVar("_Item")
Arrays = Mapping[str, np.ndarray]

# PyTorch, ONNX Runtime, emulated FP16 and TensorRT all have this one shape.
Runner = Callable[[Arrays], Arrays]


@dataclass(frozen=True, eq=False)
class Sample:
    """One set of inputs, a name by which the user knows it, and perhaps the right answers."""

    name: str
    inputs: Arrays
    labels: np.ndarray | None = None

    @property
    def weight(self) -> int:
        """In a mean over samples: a batch counts once for each of its labels."""
        return 1 if self.labels is None else self.labels.size


class RandomSample(Sample):
    """Noise in the shapes of the inputs. It is no evidence about real ones."""


@dataclass(frozen=True)
class TensorSpec:
    """An input or output. A dynamic axis is its name or None; an unknown rank is no shape."""

    dtype: np.dtype
    shape: tuple[int | str | None, ...] | None

    def admits(self, shape: tuple[int, ...]) -> bool:
        return self.shape is None or (
            len(shape) == len(self.shape)
            and all(
                n == m or not isinstance(n, int) for n, m in zip(self.shape, shape, strict=True)
            )
        )

    def is_within(self, other: "TensorSpec") -> bool:
        """Whether `other` admits every shape that this does."""
        if other.shape is None or self.shape is None:
            return other.shape is None or not any(isinstance(side, int) for side in other.shape)
        return len(other.shape) == len(self.shape) and all(
            theirs == ours or not isinstance(theirs, int)
            for ours, theirs in zip(self.shape, other.shape, strict=True)
        )

    def __str__(self) -> str:
        sides = ["..."] if self.shape is None else ["?" if n is None else n for n in self.shape]
        return f"{'string' if self.dtype == object else self.dtype} ({', '.join(map(str, sides))})"


def is_float(array: object) -> bool:
    """Also true of bfloat16 and the 8-bit floats, which NumPy does not count as such."""
    return isinstance(array, np.ndarray) and "float" in array.dtype.name


def has_nan(array: np.ndarray) -> bool:
    return is_float(array) and bool(np.isnan(array).any())


def as_bytes(array: np.ndarray) -> bytes:
    """Equal for equal arrays, also of strings, which NumPy holds by reference."""
    return repr(array.tolist()).encode() if array.dtype == object else array.tobytes()


def spaced(items: Sequence[_Item], most: int) -> list[_Item]:
    """Some from every part, since neighbouring samples are often alike."""
    count = min(most, len(items))
    return [items[index * len(items) // count] for index in range(count)]
