"""Ranks the layers by what their 8 bits do to the output, over their multiply-adds."""

import math
from collections.abc import Mapping, Sequence

import numpy as np

from enginesmith.common.base import progress
from enginesmith.common.base.errors import InputError
from enginesmith.common.gates.gate import Case, fault
from enginesmith.common.gates.metrics import Metric, worst_output
from enginesmith.common.quantisation.calibration import Calibration
from enginesmith.common.quantisation.layers import Layer

_RUINOUS = 1e3
# A metric that counts changed answers is 0 for nearly every layer, so the plain error breaks ties.
_TIE_BREAK = 1e-3


class Ranking:
    def __init__(
        self, calibration: Calibration, shares: Mapping[Layer, float], metrics: Sequence[Metric]
    ) -> None:
        self._calibration, self._shares = calibration, shares
        self._metrics = [metric for metric in metrics if not metric.pooled]
        self.impacts: dict[Case, dict[Layer, float]] = {}  # Squared shares of the limits

    def impact(self, layer: Layer) -> float | None:
        """The share of the limits that the layer uses alone, if that was measured."""
        found = [each[layer] for each in self.impacts.values()]
        return math.sqrt(np.mean(found)) if found else None

    def ranked(self) -> list[Layer]:
        """The best bargain first. Until something is measured, each layer's own error stands in."""

        def price(layer: Layer) -> float:
            impact = self.impact(layer)
            error = self._calibration.fitted[layer].error if impact is None else impact
            return error**2 / max(self._shares[layer], 1e-12)

        return sorted(self._shares, key=price)

    def measure(self, case: Case, most_runs: int) -> None:
        """With fewer runs than layers, neighbours share one, and its result by their own errors."""
        layers = list(self._shares)
        found: dict[Layer, float] = {}
        parts = np.array_split(np.arange(len(layers)), min(most_runs, len(layers)))
        for part in progress.track(parts, "Measuring which layers move the output"):
            some = [layers[index] for index in part]
            own = np.array([self._calibration.fitted[layer].error for layer in some]) ** 2 + 1e-20
            found |= dict(zip(some, self._used(some, case) ** 2 * own / own.sum(), strict=True))
        self.impacts[case] = found

    def _used(self, layers: Sequence[Layer], case: Case) -> float:
        try:
            comparison = case.compared(self._calibration.runner(layers, company=self._shares))
        except InputError:  # Rounding can send an index out of bounds.
            return _RUINOUS
        if fault(comparison):
            return _RUINOUS
        used = (figure.limit_used for figure in case.figures(comparison, self._metrics))
        return min(max(used, default=0) + _TIE_BREAK * worst_output(comparison), _RUINOUS)
