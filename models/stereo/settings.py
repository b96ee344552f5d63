"""The choices that are fixed into a stereo graph."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING

from enginesmith.common.base.errors import InputError
from enginesmith.models.stereo.conventions import STRIDE

if TYPE_CHECKING:
    from enginesmith.common.vision.camera import Camera

# Above any camera that the network suits. The all-pairs table grows with the width squared, and
# past these its rows no longer fit the 32-bit indices that TensorRT wants.
MAX_SIDE = 4096
MAX_ITERATIONS = 64
MAX_DISP = 2048
_MAX_ROWS = 2**31


@dataclass(frozen=True)
class StereoSettings:
    """`normalize` overrides the checkpoint; `uint8` moves the normalisation into the graph."""

    height: int = 480
    width: int = 640
    max_disp: int = 192
    iterations: int = 8
    batch: int = 1
    normalize: bool | None = None
    uint8: bool = False
    camera: Camera | None = None

    @property
    def size(self) -> tuple[int, int]:
        """The height and width of the graph's inputs."""
        return (self.camera.height, self.camera.width) if self.camera else (self.height, self.width)

    def __post_init__(self) -> None:
        if self.camera and self.uint8:
            raise InputError("--camera takes bytes already, so leave out --uint8.")
        for flag, value, largest in (
            ("--height", self.height, MAX_SIDE),
            ("--width", self.width, MAX_SIDE),
            ("--max_disp", self.max_disp, MAX_DISP),
        ):
            if value > largest:
                raise InputError(f"{flag} is {value}, and the limit is {largest}.")
            if value < STRIDE or value % STRIDE:
                below = max(value // STRIDE, 1) * STRIDE
                raise InputError(
                    f"{flag} is {value}, and must be a positive multiple of {STRIDE}, such as "
                    f"{below} or {below + STRIDE}."
                )
        if not 1 <= self.iterations <= MAX_ITERATIONS:
            raise InputError(f"--valid_iters is {self.iterations}; use 1 to {MAX_ITERATIONS}.")
        rows = self.batch * self.height * self.width // 16 * (max(self.width, self.max_disp) // 2)
        if not 0 < rows < _MAX_ROWS:
            raise InputError(
                f"--batch {self.batch} at {self.height}x{self.width} cannot be exported: it must "
                "be at least 1, and small enough for the lookup tables to have under 2**31 rows."
            )
