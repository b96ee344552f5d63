"""Errors of boxes, keypoints, scores and masks, each in its own unit."""

import dataclasses
import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from enginesmith.common.gates.metrics import Comparison, Metric, metrics_of
from enginesmith.common.vision.objects import SAME_REGION, Objects, overlap
from enginesmith.common.vision.suppression import Suppression
from enginesmith.common.vision.tasks import Classification, Detection, Segmentation

SHOWN_SCORE = 0.25  # The usual threshold for drawing a box
_MASKS = 32  # The best candidates, whose masks are compared
_SAME_BOX = 0.9  # IoU. Rounding moves an overlap by less than the tenth that this leaves.
_UNITS = {"box_px": "px", "keypoint_px": "px", "score_error": "", "mask_mismatch": "%"}
_UNITS |= {"objects_relabelled": "%"}


def box_metrics(
    box_px: float = 2, score_error: float = 0.02, suppression: Suppression | None = None
) -> list[Metric]:
    """For outputs named `boxes` and `scores`, and `labels` if they are a list; see `Detection`.

    Args:
        box_px: How far a box's edge may move.
        score_error: How far a score may move. An object that is lost counts by its whole score.
        suppression: The `settings` of the model's `Nms`, if it has one.
    """
    limits = {"box_px": box_px, "score_error": score_error, "objects_relabelled": 100 * score_error}
    return DetectionErrors(Detection(suppression=suppression), np.zeros(4)).metrics(limits)


def mask_metrics(mask_mismatch: float = 2, output: str | None = None) -> list[Metric]:
    """For logits (B, classes, H, W): 100 (1 - IoU) of the chances. By default the first output."""

    def measure(c: Comparison) -> float:
        name = output or next(iter(c.reference))
        sides = ({name: side[name]} for side in (c.reference, c.candidate))
        return _mismatch(*map(Segmentation().chances, sides))

    return [Metric("mask_mismatch", mask_mismatch, measure, "%")]


def chance_metrics(task: Classification, limit: float) -> list[Metric]:
    """Where no class has the chance of a shown box, the errors are enlarged to match."""

    def measure(c: Comparison) -> float:
        expected, found = task.chances(c.reference), task.chances(c.candidate)
        faintness = np.minimum(expected.max(axis=1) / SHOWN_SCORE, 1)
        return float((np.abs(found - expected).max(axis=1) / faintness).max())

    return [Metric("score_error", limit, measure)]


@dataclass(frozen=True)
class DetectionErrors:
    task: Detection
    extent: np.ndarray  # The input's box, in the outputs' pixels
    sure: float = SHOWN_SCORE  # A fainter candidate's errors count for less, in proportion.

    def metrics(self, limits: Mapping[str, float], is_list: bool | None = None) -> list[Metric]:
        """Of a list only the scores are judged on each sample, and the rest over all of them.

        Two boxes of one object may tie, and then either is right.
        """
        is_list = self.task.suppression is not None if is_list is None else is_list
        names = [name for name in limits if is_list or name != "objects_relabelled"]
        found = metrics_of(self._worst, {name: (limits[name], _UNITS[name]) for name in names})
        return [dataclasses.replace(m, pooled=is_list and m.name != "score_error") for m in found]

    def _worst(self, c: Comparison) -> dict[str, float]:
        sides = (self.task.rows(side, self.extent) for side in (c.reference, c.candidate))
        worst = dict.fromkeys(_UNITS, math.nan)
        for a, b in zip(*sides, strict=True):
            if a.chances is None:
                figures = self._of_lists(a, b)
            else:
                figures = self._of_pairs(a, b, is_list=False)
                figures["score_error"] = np.abs(b.chances - a.chances).max()
            figures["score_error"] *= SHOWN_SCORE / self.sure
            worst |= {name: float(np.fmax(worst[name], x)) for name, x in figures.items()}
        return worst

    def _of_pairs(self, a: Objects, b: Objects, is_list: bool) -> dict[str, float]:
        """Row by row: the worst of candidates, or the mean of a list."""
        weights = np.minimum(np.maximum(a.scores, b.scores) / self.sure, 1)

        def summary(errors: np.ndarray) -> float:
            return np.average(errors, weights=weights) if is_list else (errors * weights).max()

        figures = {"box_px": summary(np.abs(a.boxes - b.boxes).max(axis=1))}
        if is_list:
            figures["objects_relabelled"] = 100 * summary(a.labels != b.labels)
        if a.keypoints is not None and b.keypoints is not None:
            apart = np.abs(a.keypoints - b.keypoints)
            seen = a.keypoints[..., 2] if apart.shape[2] > 2 else 1
            # A point that comes into view or leaves it counts as moved by the box's diagonal.
            diagonal = np.linalg.norm(a.boxes[:, 2:] - a.boxes[:, :2], axis=1, keepdims=True)
            flipped = np.maximum(apart[..., 2:].sum(axis=2) - SHOWN_SCORE, 0) * diagonal
            moved = apart[..., :2].max(axis=2) * seen + flipped
            figures["keypoint_px"] = summary(moved.max(axis=1))
        if a.prototypes is not None:
            best = np.argsort(-weights * a.scores, kind="stable")[:_MASKS]
            masks = (side[best].coarse_masks(a.boxes[best]) for side in (a, b))
            mismatch = _mismatch(*(each * weights[best, None, None] for each in masks))
            figures["mask_mismatch"] = mismatch * (1 if is_list else weights.max())
        return figures

    def _of_lists(self, a: Objects, b: Objects) -> dict[str, float]:
        error = max(self._shortfall(a, b), self._shortfall(b, a))
        a, b = a[a.scores > 0], b[b.scores > 0]
        if not len(a) or not len(b):
            return {"score_error": error}
        alike = overlap(a.boxes[:, None], b.boxes)
        gaps = np.abs(np.subtract.outer(a.scores, b.scores))
        same_class = np.equal.outer(a.labels, b.labels)
        partner = (alike + (1 - _SAME_BOX) * same_class - gaps).argmax(axis=1)
        (rows,) = np.nonzero(alike[np.arange(len(a)), partner] >= SAME_REGION)
        pairs = self._of_pairs(a[rows], b[partner[rows]], is_list=True) if len(rows) else {}
        return pairs | {"score_error": error}

    def _shortfall(self, ours: Objects, theirs: Objects) -> float:
        """The most by which one of our scores beats all that accounts for it on their side.

        That is the same box, or one that would suppress it, or else the end of their list.
        """
        settings = self.task.suppression or Suppression(conf=0, iou=1)
        end = max(settings.conf, theirs.scores.min())
        ours, theirs = ours[ours.scores > end], theirs[theirs.scores > end]
        alike = overlap(ours.boxes[:, None], theirs.boxes)
        same_class = np.equal.outer(ours.labels, theirs.labels)
        suppresses = same_class & (alike > settings.iou * _SAME_BOX)
        is_same = (alike > _SAME_BOX) | (np.abs(ours.boxes[:, None] - theirs.boxes).max(axis=2) < 1)
        if self.task.suppression is None:  # No other metric may be judging the classes.
            is_same &= same_class
        cover = np.where(suppresses | is_same, theirs.scores, 0).max(axis=1, initial=end)
        return float((ours.scores - cover).max(initial=0))


def _mismatch(expected: np.ndarray, found: np.ndarray) -> float:
    """100 (1 - IoU) of two arrays of chances."""
    either = np.maximum(expected, found).sum(dtype=np.float64)
    return 100 * float(np.abs(expected - found).sum(dtype=np.float64) / max(either, 1))
