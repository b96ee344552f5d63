"""What a user can choose about an IMX500 export."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from enginesmith.common.base.errors import InputError

MAX_SIDE = 640  # The largest input among the networks that are published for the camera
_MOST_DETECTIONS = 10_000


@dataclass(frozen=True)
class Suppression:
    """The settings of the non-maximum suppression, which are built into the network."""

    conf: float = 0.001
    iou: float = 0.7
    max_det: int = 300

    def __post_init__(self) -> None:
        for flag, value in (("--conf", self.conf), ("--iou", self.iou)):
            if not 0 <= value <= 1:
                raise InputError(f"{flag} is a number from 0 to 1, not {value}.")
        if not 0 < self.max_det <= _MOST_DETECTIONS:
            raise InputError(f"--max-det is from 1 to {_MOST_DETECTIONS:,}, not {self.max_det}.")


@dataclass(frozen=True)
class Normalisation:
    """A recipe's samples are (picture - mean) / deviation, for pictures in 0..1."""

    mean: Sequence[float]
    deviation: Sequence[float]

    def __post_init__(self) -> None:
        if not all(map(math.isfinite, (*self.mean, *self.deviation))) or min(self.deviation) <= 0:
            raise InputError("--mean takes finite numbers, and --std finite ones above 0.")


@dataclass(frozen=True)
class ImxOptions:
    """The flags of `enginesmith export imx`. None leaves a choice to the model."""

    model: str
    output: Path = Path("out/imx")
    images: Sequence[Path] = ()
    data: Path | None = None
    size: tuple[int, int] | None = None
    suppression: Suppression | None = None
    gptq_steps: int = 0  # 0 is plain post-training quantisation.
    limits: Mapping[str, float] = field(default_factory=dict)
    command: str = ""
    normalisation: Normalisation | None = None

    def __post_init__(self) -> None:
        if self.size and not all(0 < side <= MAX_SIDE for side in self.size):
            found = "x".join(map(str, self.size))
            raise InputError(f"--imgsz is {found}, and the camera takes sides of 1 to {MAX_SIDE}.")
