"""Judges the layout that a user sees, after pairing the queries of the two sides."""

import math
from collections.abc import Callable, Iterable

import numpy as np
from scipy.special import expit

from enginesmith.common import detections
from enginesmith.common.arrays import Arrays
from enginesmith.common.metrics import Comparison, Metric, once_per_sample, relative_l2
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


class _Page:
    """One page on both sides. Each figure is NaN if no region is judged."""

    def __init__(self, c: Comparison, index: int, at_least: int, near_the_cut: float) -> None:
        sides = c.reference, c.candidate
        size = next(iter(c.inputs.values())).shape[2:]
        self._sides = [{name: side[name][index] for name in c.reference} for side in sides]
        self._unlike = None
        if MASKS in c.reference:
            self._unlike = 1 - detections.mask_overlaps(*(s[MASKS] > 0 for s in self._sides))
        reference, candidate = (regions.detections(side, index, *size) for side in sides)
        self.matching = detections.match(
            reference, candidate, SCORE_THRESHOLD, at_least, self._unlike, near_the_cut
        )
        self._ours = self.matching.ours
        self._theirs = self.matching.partner[self._ours]

    def changed_percent(self) -> float:
        return 100 * self.matching.changed_share

    def box_px(self) -> float:
        return self._nearly_worst(self.matching.offsets)

    def mask_mismatch_percent(self) -> float:
        assert self._unlike is not None
        return 100 * self._nearly_worst(self._unlike[self._ours, self._theirs])

    def order_swaps(self) -> float:
        """The pairs of regions that are read the other way round."""
        wanted, found = (regions.places(side[ORDER]) for side in self._sides)
        ahead = np.subtract.outer(wanted[self._ours], wanted[self._ours]) > _UNDECIDED
        swapped = ahead & np.less_equal.outer(found[self._theirs], found[self._theirs])
        return float(swapped.sum()) if len(self._ours) else math.nan

    def error(self) -> float:
        """The worst output's relative L2 error, over the paired rows."""
        if not len(self._ours):
            return math.nan
        (expected, found), ours, theirs = self._sides, self._ours, self._theirs
        pairs = [(expected[n][ours], found[n][theirs]) for n in expected.keys() & _PER_QUERY]
        # Two queries have an order logit only with the earlier one first.
        both = np.less.outer(ours, ours) & np.less.outer(theirs, theirs)
        pairs += [(expected[ORDER][ours][:, ours][both], found[ORDER][theirs][:, theirs][both])]
        return max(relative_l2(*pair) for pair in pairs)

    @staticmethod
    def _nearly_worst(errors: np.ndarray) -> float:
        return float(np.sort(errors)[-1 - len(errors) // _ONE_IN]) if len(errors) else math.nan


_Worst = Callable[[Callable[[_Page], float]], Callable[[Comparison], float]]


def judged_queries(results: Iterable[Arrays]) -> int:
    """How many of the best to judge whatever they score, since two empty lists are no evidence.

    `results` is read only until a region is found.
    """
    found = any(expit(outputs[LOGITS].max()) >= SCORE_THRESHOLD for outputs in results)
    return 0 if found else _BEST_QUERIES


def onnx_metrics(masks: bool, at_least: int = 0) -> list[Metric]:
    worst = _worst_page(at_least, _NEAR_THE_CUT_FP32)
    error = Metric("onnx_error", _EXPORT_BUDGET, worst(_Page.error))
    return [error, *_seen("onnx_", worst, box_px=0.1, mask_percent=1 if masks else None)]


def fp16_metrics(masks: bool, at_least: int = 0) -> list[Metric]:
    """A box may move by one cell of the masks, as a detector's may in `export hf`."""
    worst = _worst_page(at_least, _NEAR_THE_CUT_FP16)
    return _seen("", worst, box_px=4, mask_percent=10 if masks else None)


def _seen(prefix: str, worst: _Worst, box_px: float, mask_percent: float | None) -> list[Metric]:
    figures = (
        ("regions_changed", 0, _Page.changed_percent, "%"),
        ("box_px", box_px, _Page.box_px, "px"),
        ("mask_mismatch", mask_percent, _Page.mask_mismatch_percent, "%"),
        ("order_swaps", 0, _Page.order_swaps, ""),
    )
    return [
        Metric(prefix + name, limit, worst(figure), unit)
        for name, limit, figure, unit in figures
        if limit is not None
    ]


def _worst_page(at_least: int, near_the_cut: float) -> _Worst:
    @once_per_sample
    def pages(c: Comparison) -> list[_Page]:
        return [_Page(c, i, at_least, near_the_cut) for i in range(len(c.reference[LOGITS]))]

    return lambda figure: lambda c: float(np.fmax.reduce([figure(page) for page in pages(c)]))
