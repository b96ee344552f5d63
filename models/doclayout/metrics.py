"""Judges the layout that a user sees, after pairing the queries of the two sides."""

import math
from dataclasses import dataclass
from functools import partial

import numpy as np

from enginesmith.common.base.arrays import Arrays
from enginesmith.common.gates.metrics import Comparison, Metric, metrics_of, relative_l2
from enginesmith.common.vision.objects import mask_overlaps
from enginesmith.common.vision.queries import match
from enginesmith.models.doclayout import regions
from enginesmith.models.doclayout.conventions import BOXES, LOGITS, MASKS, ORDER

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


@dataclass(frozen=True)
class _Tolerance:
    near_the_cut: float
    box_px: float
    mask_percent: float
    rescored: float  # The share of a faint region's score
    faint_percent: float  # A query that is unsure of its region is the first to move.


_TOLERANCES = {
    "fp32": _Tolerance(_NEAR_THE_CUT_FP32, 0.1, 1, 0.01, 100 / _ONE_IN),
    # A box may move by one cell of the masks, as a detector's may in `export hf`.
    "fp16": _Tolerance(_NEAR_THE_CUT_FP16, 4, 10, 0.1, 5),
    # The regions and their order stay. A box may move by 1 % of the page, under a line of text.
    "quantized": _Tolerance(_NEAR_THE_CUT_FP16, 8, 20, 0.4, 10),
}


def layout_metrics(strictness: str, masks: bool, at_least: int = 0) -> list[Metric]:
    how, is_exact = _TOLERANCES[strictness], strictness == "fp32"
    limits = {"error": (_EXPORT_BUDGET, "")} if is_exact else {}
    limits |= {"regions_changed": (0.0, "%"), "box_px": (how.box_px, "px")}
    limits |= {"mask_mismatch": (how.mask_percent, "%")} if masks else {}
    limits |= {"order_swaps": (0, ""), "faint_changed": (how.faint_percent, "%")}
    return metrics_of(partial(_worst_page, at_least, how), limits, "onnx_" if is_exact else "")


def _worst_page(at_least: int, how: _Tolerance, c: Comparison) -> dict[str, float]:
    pages = [_page(c, i, at_least, how) for i in range(len(c.reference[LOGITS]))]
    return {name: np.fmax.reduce([page[name] for page in pages]) for name in pages[0]}


def _page(c: Comparison, index: int, at_least: int, how: _Tolerance) -> dict[str, float]:
    """The figures of the regions are NaN if none is judged."""
    sides, size = (c.reference, c.candidate), next(iter(c.inputs.values())).shape[2:]
    expected, found = ({name: side[name][index] for name in c.reference} for side in sides)
    unlike = np.zeros((len(expected[LOGITS]),) * 2)
    if MASKS in expected:
        unlike = 1 - mask_overlaps(expected[MASKS] > 0, found[MASKS] > 0)
    reference, candidate = (regions.queries(side, index, *size) for side in sides)
    matching = match(reference, candidate, at_least, unlike, how.near_the_cut)
    ours, theirs = matching.ours, matching.partner[matching.ours]
    masks_differ = 100 * unlike[:, matching.partner].diagonal() > how.mask_percent
    return {
        "faint_changed": matching.faint_changed(how.box_px, how.rescored, masks_differ),
        "regions_changed": matching.changed_percent,
        "box_px": _nearly_worst(matching.offsets[ours]),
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
