"""Reads and compares detectors of DETR's kind, whose rows are queries in any order.

One that picks its queries by TopK orders near-ties differently on every runtime, so rows cannot be
compared by position.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist
from scipy.special import expit, softmax

from enginesmith.common.vision.objects import SAME_REGION, Objects, overlap

THRESHOLD = 0.5  # The score from which transformers shows a query
_FAINTEST = 0.05  # Users lower the threshold, as far as this.
_SCORE_SLACK = 0.05  # A score may move this far, and two classes this close are a tie.
_CROWD, _ANOTHER_PLACE = 0.25, 1  # A share of the rows, and pixels
_BEST_QUERIES = 10


def decode(
    logits: np.ndarray, centred: np.ndarray, height: int, width: int, background: bool
) -> Objects:
    """From (queries, classes) and boxes as centre and size in 0..1.

    With `background` the classes compete and the last means "nothing"; otherwise each is a sigmoid.
    """
    logits = logits.astype(np.float64)
    chances = softmax(logits, axis=1)[:, :-1] if background else expit(logits)
    centre, half = centred[:, :2], centred[:, 2:] / 2
    corners = np.hstack([centre - half, centre + half])
    return Objects.candidates(chances, corners * ([width, height] * 2))


def always_judged(images: Iterable[Objects]) -> int:
    """How many of the best to judge whatever they score, since two empty lists are no evidence.

    `images` is read only until one shows an object.
    """
    return 0 if any(found.scores.max() >= THRESHOLD for found in images) else _BEST_QUERIES


@dataclass(frozen=True, eq=False)
class Matching:
    """The arrays have an entry for each of the reference's queries."""

    partner: np.ndarray  # The candidate's query
    offsets: np.ndarray  # Pixels, of the worst coordinate
    rescored: np.ndarray  # The most that a class's chance moved, as a share of the score
    is_judged: np.ndarray
    is_faint: np.ndarray  # Not judged, and seen by a user who lowers the threshold
    is_in_place: np.ndarray  # Its partner is the same region.
    is_changed: np.ndarray  # Lost, gained, relabelled or rescored

    @property
    def ours(self) -> np.ndarray:
        """The judged rows whose partner is the same region."""
        return np.flatnonzero(self.is_judged & self.is_in_place)

    @property
    def changed_percent(self) -> float:
        return 100 * self.is_changed[self.is_judged].mean() if self.is_judged.any() else math.nan

    @property
    def box_error(self) -> float:
        if not self.is_judged.any():
            return math.nan
        return float(self.offsets[self.ours].max()) if len(self.ours) else math.inf

    def faint_changed(self, pixels: float, share: float, also: np.ndarray | bool = False) -> float:
        """Per cent of all that are seen: the faint ones that moved or were rescored by more."""
        changed = self.is_faint & ((self.offsets > pixels) | (self.rescored > share) | also)
        return 100 * changed.sum() / max((self.is_faint | self.is_judged).sum(), 1)


def pair(
    reference: Objects, candidate: Objects, unlike: np.ndarray | float = 0
) -> tuple[np.ndarray, np.ndarray]:
    """The rows of each side that belong together, one to one, by their boxes and chances.

    `unlike` (N, M) is any further sign that two rows are not one; 1 weighs as another class does.
    """
    extent = float(np.abs(reference.boxes).max(initial=1))
    cost = cdist(reference.boxes / extent, candidate.boxes / extent, "cityblock")
    chances = (
        x.scores[:, None] if x.chances is None else x.chances for x in (reference, candidate)
    )
    # The root makes one far pair cheaper than a chain of near misses.
    return linear_sum_assignment(np.sqrt(cost + cdist(*chances, "chebyshev") + unlike))


def match(
    reference: Objects,
    candidate: Objects,
    at_least: int = 0,
    unlike: np.ndarray | None = None,
    near_the_cut: float = 0,
) -> Matching:
    """Pairs the queries one to one, and judges those that either side shows.

    The reference's best `at_least` are judged whatever they score. With none to judge the figures
    are NaN, since two empty lists are no evidence.

    Where the rows are a sorted TopK, `near_the_cut` is the share of them, at the end, that may be
    other proposals on the two sides. That excuses a pair only if the reference's objects crowd
    those rows, so that its own list is cut short, and the two have other boxes or masks.
    """
    rows, partner = pair(reference, candidate, 0 if unlike is None else unlike)
    paired, scores = candidate[partner], reference.scores
    best = np.maximum(scores, paired.scores)
    offsets = np.abs(reference.boxes - paired.boxes).max(axis=1)
    cut = len(rows) * (1 - near_the_cut)
    is_one = offsets < _ANOTHER_PLACE
    is_one &= True if unlike is None else unlike[rows, partner] < SAME_REGION

    def above(least: float) -> np.ndarray:
        is_crowded = (scores[rows >= cut] >= least).sum() > max(_CROWD * (len(rows) - cut), 1)
        return (best >= least) & ((np.minimum(rows, partner) < cut) | is_one | ~is_crowded)

    judged = above(THRESHOLD)
    judged[np.argsort(-scores, kind="stable")[:at_least]] = True
    moved = np.abs(reference.chances - paired.chances).max(axis=1) / best.clip(_FAINTEST)
    in_place = (overlap(reference.boxes, paired.boxes) >= SAME_REGION) | (offsets < 1)
    slack = _SCORE_SLACK * np.minimum(scores / THRESHOLD, 1)
    same_class = scores - reference.chances[rows, paired.labels] <= slack
    changed = ~(in_place & same_class & (np.abs(scores - paired.scores) <= _SCORE_SLACK))
    return Matching(partner, offsets, moved, judged, above(_FAINTEST) & ~judged, in_place, changed)
