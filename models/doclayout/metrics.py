"""Judges the layout that a user sees, after pairing the queries of the two sides."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy.special import expit

from enginesmith.common.base.arrays import Arrays
from enginesmith.common.gates import detections
from enginesmith.common.gates.metrics import Comparison, Metric, metrics_of, relative_l2
from enginesmith.models.doclayout import regions
from enginesmith.models.doclayout.conventions import BOXES, LOGITS, MASKS, ORDER, SCORE_THRESHOLD

_BEST_QUERIES = 10
# TopK sorts 300 of 13,125 proposals. Near its cut a tie decides which of them are queries at all.
# These are the shares of the rows that are so near: rounding to half moves a rank by up to 70.
_NEAR_THE_CUT_FP32, _NEAR_THE_CUT_FP16 = 0.02, 0.25
# A sure model puts its regions a whole place apart. Closer than half of that, it is undecided.
_UNDECIDED = 0.5
# A first box is the extent of a mask, so one cell at 0 moves it by 4 px on any runtime. With more
# than this many regions on a page, the worst of each so many is left out.
_ONE_IN = 100
# Float32 noise grows through a hundred convolutions; a real fault is orders larger.
_EXPORT_BUDGET = 1e-3
_PER_QUERY = {LOGITS, BOXES, MASKS}


def judged_queries(results: Iterable[Arrays]) -> int:
    """How many of the best to judge whatever they score, since two empty lists are no evidence.

    `results` is read only until a region is found.
    """
    found = any(expit(outputs[LOGITS].max()) >= SCORE_THRESHOLD for outputs in results)
    return 0 if found else _BEST_QUERIES


@dataclass(frozen=True)
class _Tolerance:
    near_the_cut: float
    box_px: float
    mask_percent: float
    rescored: float  # The share of a faint region's score
    faint_percent: float  # A query that is unsure of its region is the first to move.

    def limits(self, masks: bool) -> dict[str, tuple[float, str]]:
        limits = {"regions_changed": (0.0, "%"), "box_px": (self.box_px, "px")}
        limits |= {"mask_mismatch": (self.mask_percent, "%")} if masks else {}
        return limits | {"order_swaps": (0, ""), "faint_changed": (self.faint_percent, "%")}


_FP32 = _Tolerance(_NEAR_THE_CUT_FP32, 0.1, 1, 0.01, 100 / _ONE_IN)
# A box may move by one cell of the masks, as a detector's may in `export hf`.
_FP16 = _Tolerance(_NEAR_THE_CUT_FP16, 4, 10, 0.1, 5)
# The regions and their order stay. A box may move by 1 % of the page, under a line of text.
_EIGHT_BITS = _Tolerance(_NEAR_THE_CUT_FP16, 8, 20, 0.4, 10)


def onnx_metrics(masks: bool, at_least: int = 0) -> list[Metric]:
    limits = {"error": (_EXPORT_BUDGET, "")} | _FP32.limits(masks)
    return metrics_of(partial(_worst_page, at_least, _FP32), limits, "onnx_")


def fp16_metrics(masks: bool, at_least: int = 0) -> list[Metric]:
    return metrics_of(partial(_worst_page, at_least, _FP16), _FP16.limits(masks))


def quantized_metrics(masks: bool, at_least: int = 0) -> list[Metric]:
    return metrics_of(partial(_worst_page, at_least, _EIGHT_BITS), _EIGHT_BITS.limits(masks))


def _worst_page(at_least: int, how: _Tolerance, c: Comparison) -> dict[str, float]:
    pages = [_page(c, i, at_least, how) for i in range(len(c.reference[LOGITS]))]
    return {name: np.fmax.reduce([page[name] for page in pages]) for name in pages[0]}


def _page(c: Comparison, index: int, at_least: int, how: _Tolerance) -> dict[str, float]:
    """The figures of the regions are NaN if none is judged."""
    sides, size = (c.reference, c.candidate), next(iter(c.inputs.values())).shape[2:]
    expected, found = ({name: side[name][index] for name in c.reference} for side in sides)
    unlike = np.zeros((len(expected[LOGITS]),) * 2)
    if MASKS in expected:
        unlike = 1 - detections.mask_overlaps(expected[MASKS] > 0, found[MASKS] > 0)
    reference, candidate = (regions.detections(side, index, *size) for side in sides)
    matching = detections.match(
        reference, candidate, SCORE_THRESHOLD, at_least, unlike, how.near_the_cut
    )
    ours, theirs = matching.ours, matching.partner[matching.ours]
    faint = matching.faint
    masks_differ = 100 * unlike[faint.rows, matching.partner[faint.rows]] > how.mask_percent
    return {
        "faint_changed": faint.changed_percent(how.box_px, how.rescored, masks_differ),
        "regions_changed": 100 * matching.changed_share,
        "box_px": _nearly_worst(matching.offsets),
        "mask_mismatch": 100 * _nearly_worst(unlike[ours, theirs]),
        "order_swaps": _order_swaps(expected, found, ours, theirs) if len(ours) else math.nan,
        "error": _error(expected, found, ours, theirs) if len(ours) else math.nan,
    }


def _order_swaps(expected: Arrays, found: Arrays, ours: np.ndarray, theirs: np.ndarray) -> float:
    """The pairs of regions that are read the other way round."""
    wanted, read = regions.places(expected[ORDER])[ours], regions.places(found[ORDER])[theirs]
    ahead = np.subtract.outer(wanted, wanted) > _UNDECIDED
    return float((ahead & np.less_equal.outer(read, read)).sum())


def _error(expected: Arrays, found: Arrays, ours: np.ndarray, theirs: np.ndarray) -> float:
    """The worst output's relative L2 error, over the paired rows."""
    pairs = [(expected[n][ours], found[n][theirs]) for n in expected.keys() & _PER_QUERY]
    # Two queries have an order logit only with the earlier one first.
    both = np.less.outer(ours, ours) & np.less.outer(theirs, theirs)
    pairs += [(expected[ORDER][ours][:, ours][both], found[ORDER][theirs][:, theirs][both])]
    return max(relative_l2(*pair) for pair in pairs)


def _nearly_worst(errors: np.ndarray) -> float:
    return float(np.sort(errors)[-1 - len(errors) // _ONE_IN]) if len(errors) else math.nan
