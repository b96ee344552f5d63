"""What a user can choose about an IMX500 export."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from enginesmith.common.base.errors import InputError
from enginesmith.common.vision.suppression import Suppression

MAX_SIDE = 640  # The largest input among the networks that are published for the camera
SUPPRESSION = Suppression(conf=0.001)  # As Ultralytics builds it into the network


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
