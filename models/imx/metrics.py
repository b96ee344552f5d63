"""How far quantisation moves what a user sees. Each figure pools all the held-out views."""

import collections
import math

import numpy as np

from enginesmith.common.gates.metrics import Comparison, Metric, metrics_of, relative_error
from enginesmith.common.vision.metrics import SHOWN_SCORE
from enginesmith.common.vision.objects import SAME_REGION, Objects, mask_overlaps, overlap
from enginesmith.common.vision.queries import pair
from enginesmith.common.vision.tasks import Classification, Detection
from enginesmith.models.imx.card import Card

_SURE = 0.5  # A class with this chance has no rival.
# Percentages. Eight bits alone change one uncertain answer in twenty, and four bits more.
_LIMITS = {"top1_disagreement": 20, "sure_top1_disagreement": 5, "boxes_unmatched": 10}
_LIMITS |= {"box_mismatch": 15, "keypoint_distance": 5, "mask_mismatch": 15}
_RELATIVE_ERROR = 0.1


def metrics_for(card: Card) -> list[Metric]:
    if card.task == "other":
        return [relative_error(_RELATIVE_ERROR)]
    analyse, names = _detector, ["boxes_unmatched", "box_mismatch"]
    names += {"pose": ["keypoint_distance"], "segment": ["mask_mismatch"]}.get(card.task, [])
    if card.task == "classify":
        analyse, names = _classifier, ["top1_disagreement", "sure_top1_disagreement"]

    def percentages(c: Comparison) -> dict[str, float]:
        shares = analyse(c, card)
        return {n: 100 * float(np.mean(shares[n])) if shares[n] else math.nan for n in names}

    return metrics_of(percentages, {name: (_LIMITS[name], "%") for name in names})


def _classifier(c: Comparison, card: Card) -> dict[str, list[float]]:
    wanted, found = map(
        Classification(logits=card.gives_logits).chances, (c.reference, c.candidate)
    )
    differs, best = wanted.argmax(axis=1) != found.argmax(axis=1), wanted.max(axis=1)
    # A model that is never sure still has surest views.
    sure = best >= min(_SURE, np.quantile(best, 0.9))
    return {"top1_disagreement": differs.tolist(), "sure_top1_disagreement": differs[sure].tolist()}


def _detector(c: Comparison, card: Card) -> dict[str, list[float]]:
    """An object that either side is sure of needs a partner, which may score half as much."""
    assert card.suppression is not None
    sure = min(SHOWN_SCORE, float(c.reference["scores"].max()) / 2)
    sure = max(sure, 1.25 * card.suppression.conf)
    shares: dict[str, list[float]] = collections.defaultdict(list)
    task, extent = Detection(keypoint_shape=card.keypoint_shape), card.vision.extent
    for both in zip(task.rows(c.reference, extent), task.rows(c.candidate, extent), strict=True):
        a, b = (side.scoring(sure / 2) for side in both)
        alike = overlap(a.boxes[:, None], b.boxes) * np.equal.outer(a.labels, b.labels)
        wanted = np.add.outer(1.0 * (a.scores >= sure), b.scores >= sure) * (alike >= SAME_REGION)
        # As many sure objects as can be get a partner; nearness only decides among those.
        rows, columns = pair(a, b, (100 * (2 - wanted)) ** 2)
        pairs = [(i, j) for i, j in zip(rows, columns, strict=True) if wanted[i, j]]
        alone = (a.scores >= sure).sum() + (b.scores >= sure).sum() - wanted[rows, columns].sum()
        shares["boxes_unmatched"] += [0] * len(pairs) + [1] * int(alone)
        for i, j in pairs:
            shares["box_mismatch"].append(1 - alike[i, j])
            for name, value in _details(a[np.array([i])], b[np.array([j])]).items():
                shares[name].append(value)
    return shares


def _details(a: Objects, b: Objects) -> dict[str, float]:
    """Of one pair: keypoints by their mean distance over the box's diagonal, masks by 1 - IoU."""
    if a.prototypes is not None:
        masks = (side.coarse_masks(side.boxes) > 0.5 for side in (a, b))
        return {"mask_mismatch": 1 - mask_overlaps(*masks).item()}
    if a.keypoints is not None and b.keypoints is not None:
        distances = np.linalg.norm(a.keypoints[0, :, :2] - b.keypoints[0, :, :2], axis=1)
        diagonal = math.dist(a.boxes[0, :2], a.boxes[0, 2:])
        return {"keypoint_distance": float(distances.mean()) / max(diagonal, 1)}
    return {}
