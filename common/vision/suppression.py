"""The settings of non-maximum suppression."""

from dataclasses import dataclass

from enginesmith.common.base.errors import InputError

_MOST_DETECTIONS = 10_000


@dataclass(frozen=True)
class Suppression:
    """A box goes if its score is not over `conf`, or its IoU with a better one is over `iou`."""

    conf: float = 0.25
    iou: float = 0.7
    max_det: int = 300

    def __post_init__(self) -> None:
        for flag, value in (("--conf", self.conf), ("--iou", self.iou)):
            if not 0 <= value <= 1:
                raise InputError(f"{flag} is a number from 0 to 1, not {value}.")
        if not 0 < self.max_det <= _MOST_DETECTIONS:
            raise InputError(f"--max-det is from 1 to {_MOST_DETECTIONS:,}, not {self.max_det}.")
