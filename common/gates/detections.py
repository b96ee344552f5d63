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
FAINTEST = 0.05  # Users lower the threshold, as far as this.
SAME_REGION = 0.5  # Intersection over union
_CROWD, _ANOTHER_PLACE = 0.25, 1  # A share of the rows, and pixels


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
class Faint:
    """The queries under the threshold that a user sees who lowers it."""

    rows: np.ndarray  # Of the reference
    shown: int  # All the queries that such a user sees
    offsets: np.ndarray  # Pixels
    rescored: np.ndarray  # The most that a class's chance moved, as a share of the score

    def changed_percent(
        self, pixels: float, share: float, also: np.ndarray | bool = False
    ) -> float:
        """Of all that are shown, the faint ones that moved or were rescored by more than this."""
        changed = (self.offsets > pixels) | (self.rescored > share) | also
        return 100 * np.count_nonzero(changed) / max(self.shown, 1)


@dataclass(frozen=True, eq=False)
class Matching:
    """The reference's queries that matter, and the candidate's query for each."""

    partner: np.ndarray  # For every query of the reference
    ours: np.ndarray  # The reference's judged queries whose partner is the same region
    changed_share: float  # Of the judged ones: lost, gained, relabelled or rescored
    offsets: np.ndarray  # Pixels, the worst coordinate of each of `ours`
    faint: Faint

    @property
    def box_error(self) -> float:
        if not len(self.ours):
            return math.nan if math.isnan(self.changed_share) else math.inf
        return float(self.offsets.max())


def pair(
    reference: Detections, candidate: Detections, unlike: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """The rows of each side that belong together, one to one, by their boxes and chances.

    `unlike` (N, M) is any further sign that two rows are not one; 1 weighs as another class does.
    """
    extent = float(np.abs(reference.boxes).max(initial=1))
    cost = cdist(reference.boxes / extent, candidate.boxes / extent, "cityblock")
    cost += cdist(reference.chances, candidate.chances, "chebyshev")
    # The root makes one far pair cheaper than a chain of near misses.
    return linear_sum_assignment(np.sqrt(cost if unlike is None else cost + unlike))


def match(
    reference: Detections,
    candidate: Detections,
    threshold: float,
    at_least: int = 0,
    unlike: np.ndarray | None = None,
    near_the_cut: float = 0,
) -> Matching:
    """Pairs the queries one to one, and judges those that either side scores above `threshold`.

    The reference's best `at_least` are judged whatever they score. With none to judge the figures
    are NaN, since two empty lists are no evidence.

    Where the rows are a sorted TopK, `near_the_cut` is the share of them, at the end, that may be
    other proposals on the two sides. That excuses a pair only if the reference's objects crowd
    those rows, so that its own list is cut short, and the two have other boxes or masks.
    """
    rows, partner = pair(reference, candidate, unlike)
    paired = Detections(candidate.chances[partner], candidate.boxes[partner])

    best, offset = (
        np.maximum(reference.scores, paired.scores),
        np.abs(reference.boxes - paired.boxes).max(axis=1),
    )
    cut = len(rows) * (1 - near_the_cut)
    is_one = offset < _ANOTHER_PLACE
    is_one &= True if unlike is None else unlike[rows, partner] < SAME_REGION

    def above(least: float) -> np.ndarray:
        crowd = (reference.scores[rows >= cut] >= least).sum()
        is_crowded = crowd > max(_CROWD * (len(rows) - cut), 1)
        return (best >= least) & ((np.minimum(rows, partner) < cut) | is_one | ~is_crowded)

    judged = above(threshold)
    judged[np.argsort(-reference.scores, kind="stable")[:at_least]] = True
    faint = rows[above(FAINTEST) & ~judged]
    moved = np.abs(reference.chances - paired.chances).max(axis=1)
    below = Faint(faint, len(faint) + int(judged.sum()), offset[faint], moved[faint] / best[faint])
    if not judged.any():
        return Matching(partner, rows[:0], math.nan, np.zeros(0), below)

    same_place = (overlap(reference.boxes, paired.boxes) >= SAME_REGION) | (offset < 1)
    slack = SCORE_SLACK * np.minimum(reference.scores / threshold, 1)
    same_class = reference.scores - reference.chances[rows, paired.labels] <= slack
    same_score = np.abs(reference.scores - paired.scores) <= SCORE_SLACK
    ours = rows[judged & same_place]
    return Matching(
        partner=partner,
        ours=ours,
        changed_share=float(np.mean(~(same_place & same_class & same_score)[judged])),
        offsets=offset[ours],
        faint=below,
    )


def overlap(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Intersection over union of boxes (..., 4), broadcast against each other."""

    def area(low: np.ndarray, high: np.ndarray) -> np.ndarray:
        return (high - low).clip(0).prod(axis=-1)

    both = area(
        np.maximum(first[..., :2], second[..., :2]), np.minimum(first[..., 2:], second[..., 2:])
    )
    either = area(first[..., :2], first[..., 2:]) + area(second[..., :2], second[..., 2:]) - both
    return both / np.maximum(either, 1e-12)


def mask_overlaps(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Intersection over union (N, M) of N and M boolean masks; 1 for two that are empty."""
    a, b = (masks.reshape(len(masks), -1).astype(np.float32) for masks in (first, second))
    both = a @ b.T
    either = np.add.outer(a.sum(axis=1), b.sum(axis=1)) - both
    return np.divide(both, either, out=np.ones_like(both), where=either > 0)
