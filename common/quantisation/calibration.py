"""Every layer of a graph, fitted to some samples, and what a choice of them computes."""

import functools
import math
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
import onnx_ir as ir

from enginesmith.common.base import progress
from enginesmith.common.base.arrays import Runner
from enginesmith.common.precision.formats import FP16, FP32, Format, Scaled
from enginesmith.common.quantisation.fitting import Fitted, fit, scale_for
from enginesmith.common.quantisation.layers import Layer, residuals
from enginesmith.common.quantisation.observation import SAMPLED, Observer
from enginesmith.common.runners.choose import runner_for
from enginesmith.common.runners.kernels import Kernel


class Calibration:
    def __init__(
        self, model: ir.Model, seen: Observer, to: Scaled, wide: Mapping[ir.Node, bool]
    ) -> None:
        """`wide` has the nodes that are not plain FP16: True for those that have to stay FP32."""
        self.model, self.to, self._peaks = model, to, seen.peaks
        self._interpreter, self._wide = runner_for(model), wide
        self.fitted: dict[Layer, Fitted] = {}
        self.refused: dict[ir.Node, str] = {}
        for layer in progress.track(seen.layers, f"Fitting the layers to {to}"):
            if barred := next((node for node in layer.nodes if wide.get(node)), None):
                reason = f"shares its weight or its input with {barred.name}, which stays FP32"
                self.refused |= dict.fromkeys(layer.nodes, reason)
            elif layer not in seen.channel_peaks or not all(map(self._has_scale, layer.inputs)):
                reason = "its input is empty, zero or not finite on the samples, so it has no scale"
                self.refused |= dict.fromkeys(layer.nodes, reason)
            else:
                self.fitted[layer] = fit(layer, seen, to, self._around(layer.nodes))

    def sums(self, layers: Collection[Layer]) -> dict[ir.Node, tuple[int, float]]:
        """The residual sums that go with `layers`: which input is quantised, and its scale."""
        found = {}
        for node, index in residuals(self.model, layers).items():
            value = node.inputs[index]
            if value and node not in self._wide and self._has_scale(value):
                found[node] = index, scale_for(self._peaks[value], self.to, FP16)
        return found

    def runner(self, layers: Collection[Layer], company: Collection[Layer] = ()) -> Runner:
        """The FP32 graph with only the roundings of `layers`, which is far quicker than a file.

        Their residual sums are those that they would have if `company` were in 8 bits too.
        """
        products = {node: self.fitted[layer] for layer in layers for node in layer.nodes}
        added = {
            node: place
            for node, place in self.sums([*layers, *company]).items()
            if (own := node.inputs[1 - place[0]]) and own.producer() in products
        }
        hook = functools.partial(self._rounding, products, added)
        return functools.partial(self._interpreter, hook=hook)

    def _has_scale(self, value: ir.Value) -> bool:
        return value in self._peaks and 0 < self._peaks[value][SAMPLED].max() < math.inf

    def _around(self, nodes: Collection[ir.Node]) -> Format:
        return FP32 if all(node in self._wide for node in nodes) else FP16

    def _rounding(
        self,
        products: Mapping[ir.Node, Fitted],
        added: Mapping[ir.Node, tuple[int, float]],
        node: ir.Node,
        arguments: list[Any],
        compute: Kernel,
    ) -> list[Any]:
        if node in added:
            index, scale = added[node]
            arguments[index] = self._quantised(arguments[index], 1, scale)
        if (fitted := products.get(node)) is None:
            return compute(arguments)
        data, weight = arguments[0], next(w for w in fitted.layer.weights if node in w.nodes)
        by_channel = (-1, *[1] * (0 if fitted.layer.is_dense else data.ndim - 2))
        factors = 1 if fitted.factors is None else fitted.factors.reshape(by_channel)
        stored, value = fitted.stored[weight], node.inputs[0]
        assert value is not None
        arguments[0] = self._quantised(data, factors, fitted.scales[value])
        arguments[1] = stored.dequantised(weight.output_axis)
        results = compute(arguments)
        if stored.correction is not None:
            results[0] += stored.correction.reshape(by_channel)
        return results

    def _quantised(self, array: np.ndarray, factors: np.ndarray | int, scale: float) -> np.ndarray:
        steps = self.to.nearest(np.asarray(array * (factors / np.float32(scale))))
        steps *= np.float32(scale)
        return steps
