"""Compares two detectors by what a user sees, whatever order their queries come in.

A detector that picks its queries by TopK orders near-ties differently on every runtime, so rows
cannot be compared by position.
"""

import math
from dataclasses import dataclass

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

SCORE_SLACK = 0.05  # A score may move this far, and two classes this close are a tie.
_SAME_REGION = 0.5  # Intersection over union


@dataclass(frozen=True, eq=False)
class Detections:
    """Every query of one image."""

    chances: np.ndarray  # (queries, classes), 0..1
    boxes: np.ndarray  # (queries, 4): left, top, right, bottom in pixels

    @property
    def scores(self) -> np.ndarray:
        return self.chances.max(axis=1)

    @property
    def labels(self) -> np.ndarray:
        return self.chances.argmax(axis=1)


def decode(
    logits: np.ndarray, centred: np.ndarray, height: int, width: int, background: bool
) -> Detections:
    """From (queries, classes) and boxes as centre and size in 0..1.

    With `background` the classes compete and the last means "nothing"; otherwise each is a sigmoid.
    """
    logits = logits.astype(np.float64)
    if background:
        chances = np.exp(logits - np.logaddexp.reduce(logits, axis=1, keepdims=True))[:, :-1]
    else:
        chances = np.exp(-np.logaddexp(0, -logits))
    centre, half = centred[:, :2], centred[:, 2:] / 2
    return Detections(chances, np.hstack([centre - half, centre + half]) * ([width, height] * 2))


@dataclass(frozen=True, eq=False)
class Matching:
    """The reference's queries that matter, and the candidate's query for each."""

    partner: np.ndarray  # For every query of the reference
    ours: np.ndarray  # The reference's judged queries whose partner is the same region
    changed_share: float  # Of the judged ones: lost, gained, relabelled or rescored
    box_error: float  # Pixels, the worst coordinate among `ours`


def match(
    reference: Detections, candidate: Detections, threshold: float, at_least: int = 0
) -> Matching:
    """Pairs the queries one to one, and judges those that either side scores above `threshold`.

    The reference's best `at_least` are judged whatever they score. With none to judge the figures
    are NaN, since two empty lists are no evidence.
    """
    extent = max(float(np.abs(reference.boxes).max()), 1.0)
    cost = cdist(reference.boxes / extent, candidate.boxes / extent, "cityblock")
    cost += cdist(reference.chances, candidate.chances, "chebyshev")
    # The root makes one far pair cheaper than a chain of near misses.
    rows, partner = linear_sum_assignment(np.sqrt(cost))
    paired = Detections(candidate.chances[partner], candidate.boxes[partner])

    judged = np.maximum(reference.scores, paired.scores) >= threshold
    judged[np.argsort(-reference.scores, kind="stable")[:at_least]] = True
    if not judged.any():
        return Matching(partner, rows[:0], math.nan, math.nan)
    offset = np.abs(reference.boxes - paired.boxes).max(axis=1)
    same_place = (overlap(reference.boxes, paired.boxes) >= _SAME_REGION) | (offset < 1)
    slack = SCORE_SLACK * np.minimum(reference.scores / threshold, 1)
    same_class = reference.scores - reference.chances[rows, paired.labels] <= slack
    same_score = np.abs(reference.scores - paired.scores) <= SCORE_SLACK
    ours = rows[judged & same_place]
    return Matching(
        partner=partner,
        ours=ours,
        changed_share=float(np.mean(~(same_place & same_class & same_score)[judged])),
        box_error=float(offset[ours].max()) if len(ours) else math.inf,
    )


def overlap(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Intersection over union of (N, 4) boxes, row by row."""

    def area(low: np.ndarray, high: np.ndarray) -> np.ndarray:
        return (high - low).clip(0).prod(axis=1)

    both = area(np.maximum(first[:, :2], second[:, :2]), np.minimum(first[:, 2:], second[:, 2:]))
    either = area(first[:, :2], first[:, 2:]) + area(second[:, :2], second[:, 2:]) - both
    return both / np.maximum(either, 1e-12)
