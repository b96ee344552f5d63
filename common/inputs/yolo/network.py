"""A YOLO network, from the layers of its checkpoint."""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from torch import Tensor, nn

from enginesmith.common.base.errors import InputError

LICENCE = (
    "Ultralytics' code and its published weights are under AGPL-3.0, or its Enterprise licence. "
    "That may bind a product which ships this network."
)
_LONGEST_SIDE = 4096  # Over three times the largest that the networks are published for


class Yolo(nn.Module):
    def __init__(self, layers: Sequence[Any], head: nn.Module) -> None:
        """`head` stands in for the last of the `layers`."""
        super().__init__()
        self.model = nn.ModuleList(layers[:-1])
        self.head = head
        self._sources = [layer.f for layer in layers]

    def forward(self, images: Tensor) -> Any:
        """Each layer reads the one before it (-1), or those that it names."""
        results, layers = {-1: images}, [*self.model, self.head]
        for index, (layer, source) in enumerate(zip(layers, self._sources, strict=True)):
            given = results[source] if isinstance(source, int) else [results[i] for i in source]
            results[-1] = results[index] = layer(given)
        return results[-1]


@dataclass(frozen=True)
class Checkpoint:
    path: Path
    origin: str
    layers: Sequence[Any]  # In FP32 and in evaluation mode
    task: Literal["classify", "detect", "pose", "segment"]
    labels: tuple[str, ...]
    trained_side: int
    stride: int  # Each side of the input is a multiple of it.
    keypoint_shape: tuple[int, int] | None

    @property
    def head(self) -> Any:
        return self.layers[-1]

    def checked_size(self, size: tuple[int, int]) -> tuple[int, int]:
        if any(side <= 0 or side % self.stride for side in size):
            raise InputError(
                f"--imgsz must be a multiple of {self.stride}, not {size[0]}x{size[1]}."
            )
        if max(size) > _LONGEST_SIDE:
            raise InputError(f"--imgsz is {size[0]}x{size[1]}, and the limit is {_LONGEST_SIDE}.")
        return size


@contextlib.contextmanager
def naming_damage(path: Path) -> Iterator[None]:
    """A pickled layer may lack any attribute, or have one of any type."""
    try:
        yield
    except (AttributeError, LookupError, TypeError, ValueError, RuntimeError) as error:
        raise InputError(f"The network in {path} is damaged: {str(error)[:300]}.") from error
