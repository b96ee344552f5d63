"""Non-maximum suppression: its settings, and the host's way to do it, with no PyTorch."""

from dataclasses import dataclass

import numpy as np

from enginesmith.common.base.errors import InputError
from enginesmith.common.gates.detections import overlap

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

    def kept(self, boxes: np.ndarray, scores: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """The rows that stay, best first, of boxes (N, 4) with a score and a class each."""
        rows, kept = np.argsort(-scores, kind="stable"), list[int]()
        rows = rows[scores[rows] > self.conf]
        while len(rows) and len(kept) < self.max_det:
            best, rows = rows[0], rows[1:]
            kept.append(best)
            (rivals,) = np.nonzero(labels[rows] == labels[best])
            rows = np.delete(rows, rivals[overlap(boxes[best], boxes[rows[rivals]]) > self.iou])
        return np.array(kept, int)
