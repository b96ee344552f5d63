"""Puts as many multiply-adds into 8 bits as the limits allow."""

import bisect
import collections
import itertools
import math
from collections.abc import Mapping, Sequence

import numpy as np

from enginesmith.common.base import progress
from enginesmith.common.base.errors import InputError
from enginesmith.common.gates import spread
from enginesmith.common.gates.gate import Case, Figure, fault, share_of_limit
from enginesmith.common.gates.metrics import Metric
from enginesmith.common.precision.curve import Point
from enginesmith.common.quantisation.calibration import Calibration
from enginesmith.common.quantisation.layers import Layer
from enginesmith.common.quantisation.ranking import Ranking

_CASES_RANKED, _MOST_CASES_RANKED = 2, 3
_EXTRAS_TRIED = 3
# Of the derived samples. A scale suits the inputs that it saw, so the tail is longer than FP16's.
_ONE_OVER_IN = 20
_STANDS_OUT = 4  # Times the error of the next sample
_ALWAYS_PLOTTED = (0.25, 0.5, 0.75, 1.0)


class LayerSearch:
    """Tries sets of layers in the FP32 graph. No set is run twice on one input."""

    def __init__(
        self,
        calibration: Calibration,
        shares: Mapping[Layer, float],
        cases: tuple[Sequence[Case], Sequence[Case]],
        metrics: Sequence[Metric],
        runs: int,
    ) -> None:
        """`cases` are those that have to be within the limits, and those derived from them.

        Ranking the layers may take about so many `runs`.
        """
        self._calibration, self._shares, self._runs = calibration, shares, runs
        self._metrics = [metric for metric in metrics if metric.limit < math.inf]
        self.judged, self._derived = list(cases[0]), cases[1]
        self.probes: list[Case] = []  # Those that a choice has missed, with their own limits
        self.ranking = Ranking(calibration, shares, self._metrics)
        self._values: dict[tuple[frozenset[Layer], Case], list[float]] = {}
        self._tried: list[list[Layer]] = []
        self._missed: dict[Case, int] = collections.Counter()

    def choose(self, least: float, aim: float) -> list[Layer]:
        """Those that hold at least the share `least`, even if they then miss."""
        self._tried = []
        everything = self.ranking.ranked()
        if self._holds(everything, aim):
            return everything
        some = (*self.judged, *self._derived[: len(self.judged)])
        worst = sorted(some, key=lambda case: -self._used(everything, case))
        affordable = max(self._runs // len(everything), 1)
        for case in worst[: min(_CASES_RANKED, affordable)] if not self.ranking.impacts else ():
            self.ranking.measure(case, self._runs)
        chosen, too_many = self._longest_prefix(least, aim)
        # Another input may be the one that stops the list, and other layers may move it.
        deciding = max((*self.judged, *self.probes), key=lambda case: self._used(too_many, case))
        is_new = deciding not in self.ranking.impacts
        if is_new and len(self.ranking.impacts) < min(_MOST_CASES_RANKED, affordable):
            self.ranking.measure(deciding, self._runs)
            other = self._longest_prefix(least, aim)[0]
            chosen = max(chosen, other, key=lambda s: (self._holds(s, aim), self.share(s)))
        return self._with_extras(chosen, aim)

    def misses(self, layers: Sequence[Layer], cases: Sequence[Case], aim: float) -> list[Case]:
        tracked = progress.track(cases, "Trying the other samples")
        return [case for case in tracked if self._used(layers, case) > aim]

    def odd_one(self) -> tuple[Case, float] | None:
        """A sample that misses with every layer, by far more than the next, and by what factor."""
        used = {case: self._used(list(self._shares), case) for case in self.judged}
        *others, worst = sorted(used, key=used.__getitem__)
        factor = used[worst] / max(used[others[-1]], 1e-9) if others else 0
        return (worst, factor) if used[worst] > 1 and _STANDS_OUT <= factor < math.inf else None

    def share(self, layers: Sequence[Layer]) -> float:
        return sum(self._shares[layer] for layer in layers)

    def curve(self, chosen: Sequence[Layer]) -> list[Point]:
        """The tightest figure of each set that was tried, and of some at regular shares."""
        ranked = self.ranking.ranked()
        regular = [ranked[: self._count(ranked, share)] for share in _ALWAYS_PLOTTED]
        tried = [
            some
            for some in self._tried
            if all((frozenset(some), case) in self._values for case in self.judged)
            and some == ranked[: len(some)]
        ]
        points = {}
        for some in progress.track([*regular, *tried, chosen], "Measuring error against share"):
            figure = max(self._figures(some), key=lambda each: each.limit_used)
            share = round(self.share(some), 4)
            points[share] = Point(share, figure.metric, figure.value, figure.limit)
        return sorted(points.values(), key=lambda point: point.share)

    def _longest_prefix(self, least: float, aim: float) -> tuple[list[Layer], list[Layer]]:
        """And the next longer one."""
        ranked = self.ranking.ranked()
        low, high = self._count(ranked, least), len(ranked)
        with progress.task("Choosing the layers") as advance:
            while high - low > 1:
                middle = (low + high) // 2
                low, high = (middle, high) if self._holds(ranked[:middle], aim) else (low, middle)
                advance()
        return ranked[:low], ranked[:high]

    def _with_extras(self, chosen: list[Layer], aim: float) -> list[Layer]:
        """The list stops at one layer that is too much, and later ones may still fit.

        Of many tries one would hold by luck, so only those that are expected to are made.
        """
        for _ in range(_EXTRAS_TRIED):
            # Errors add in squares, and every input's is taken to grow by the same factor.
            measured = np.mean([self._used(chosen, case) ** 2 for case in self.ranking.impacts])
            room = measured * ((aim / max(self._level(chosen), 1e-9)) ** 2 - 1)
            fitting = (
                layer
                for layer in self.ranking.ranked()
                if layer not in chosen and [*chosen, layer] not in self._tried
                if (self.ranking.impact(layer) or 0) ** 2 <= room
            )
            if (extra := next(fitting, None)) is None:
                break
            chosen = [*chosen, extra] if self._holds([*chosen, extra], aim) else chosen
        return chosen

    def _count(self, ranked: Sequence[Layer], share: float) -> int:
        """Of the first layers that hold so much together; at least one."""
        totals = list(itertools.accumulate(map(self._shares.__getitem__, ranked)))
        return min(bisect.bisect_left(totals, share) + 1, len(ranked))

    def _holds(self, layers: Sequence[Layer], aim: float) -> bool:
        """Stops at the first sign that it does not. What often missed is tried first."""
        self._tried.append(list(layers))
        over, cases = (
            len(self._derived) // _ONE_OVER_IN,
            (*self.judged, *self.probes, *self._derived),
        )
        for case in sorted(cases, key=lambda c: -self._missed[c]):
            if (used := self._used(layers, case)) > aim:
                self._missed[case] += 1
                if case not in self._derived or used == math.inf or (over := over - 1) < 0:
                    return False
        return self._level(layers) <= aim

    def _level(self, layers: Sequence[Layer]) -> float:
        """The share of the limits that the judged cases, and most like them, stay within."""
        errors = sorted(self._used(layers, case) for case in self._derived)
        if len(errors) >= spread.ENOUGH:
            likely = errors[-1 - len(errors) // _ONE_OVER_IN]
        else:
            likely = spread.likely_error([*errors, *(self._used(layers, c) for c in self.judged)])
        return max(likely, *(figure.limit_used for figure in self._figures(layers)))

    def _used(self, layers: Sequence[Layer], case: Case) -> float:
        pairs = zip(self._metrics, self._measured(layers, case), strict=True)
        used = (share_of_limit(v, case.limit_of(m)) for m, v in pairs if not m.pooled)
        return max(used, default=0.0)

    def _figures(self, layers: Sequence[Layer]) -> list[Figure]:
        table = np.array([self._measured(layers, case) for case in self.judged])
        counts = np.array([case.sample.weight for case in self.judged])
        figures = []
        for metric, values in zip(self._metrics, table.T, strict=True):
            known = ~np.isnan(values)
            value = 0.0 if not known.any() else float(values[known].max())
            if metric.pooled and known.any():
                value = round(float(np.average(values[known], weights=counts[known])), 9)
            figures.append(Figure(metric.name, value, metric.limit))
        return figures

    def _measured(self, layers: Sequence[Layer], case: Case) -> list[float]:
        if (key := (frozenset(layers), case)) not in self._values:
            try:
                comparison = case.compared(self._calibration.runner(layers))
            except InputError:  # Rounding can send an index out of bounds.
                comparison = None
            if comparison is None or fault(comparison):
                self._values[key] = [math.inf] * len(self._metrics)
            else:
                self._values[key] = [
                    float(m.measure(comparison)) if case.limit_of(m) < math.inf else math.nan
                    for m in self._metrics
                ]
        return self._values[key]
