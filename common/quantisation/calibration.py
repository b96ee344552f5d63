"""Every layer of a graph, fitted to some samples, and what each then computes."""

import math
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np
import onnx_ir as ir

from enginesmith.common.base import progress
from enginesmith.common.base.errors import InputError
from enginesmith.common.precision.formats import FP16, FP32, Scaled
from enginesmith.common.precision.plan import Plan
from enginesmith.common.quantisation.fitting import Fitted, fit, scale_for
from enginesmith.common.quantisation.layers import Layer, residuals
from enginesmith.common.quantisation.observation import Observer
from enginesmith.common.quantisation.reach import SAMPLED
from enginesmith.common.runners.kernels import Kernel


class Calibration:
    def __init__(
        self,
        model: ir.Model,
        seen: Observer,
        to: Scaled,
        base: Plan,
        refused: Mapping[ir.Node, str],
    ) -> None:
        """`base` has the nodes that ranges keep in FP32 or rescale. `refused` says why no layer."""
        self._model, self.to, self._peaks, self._base = model, to, seen.peaks, base
        self.fitted: dict[Layer, Fitted] = {}
        self.refused = dict(refused)
        for layer in progress.track(seen.layers, f"Fitting the layers to {to}"):
            if barred := next((n for n in layer.nodes if base.format_of(n) == FP32), None):
                reason = f"shares its weight or its input with {barred.name}, which stays FP32"
                self.refused |= dict.fromkeys(layer.nodes, reason)
            elif layer not in seen.channel_peaks or not all(map(self._has_scale, layer.inputs)):
                reason = "its input is empty, zero or not finite on the samples, so it has no scale"
                self.refused |= dict.fromkeys(layer.nodes, reason)
            else:
                is_wide = all(node.name in base.rescaled for node in layer.nodes)
                self.fitted[layer] = fit(layer, seen, to, FP32 if is_wide else FP16)
        self._of = {node: fitted for layer, fitted in self.fitted.items() for node in layer.nodes}
        self.smoothed = {node for node, fitted in self._of.items() if fitted.factors is not None}
        self._every_sum = self.sums(self.fitted)

    def layers_of(self, plan: Plan) -> list[Layer]:
        """Those that it gives 8 bits."""
        wanted = {name for name, choice in plan.chosen.items() if choice.format == self.to}
        layers = [each for each in self.fitted if all(node.name in wanted for node in each.nodes)]
        for name in sorted(wanted - {node.name for layer in layers for node in layer.nodes}):
            why = next((reason for node, reason in self.refused.items() if node.name == name), "")
            why = why or "it is no product, or shares its weight or its input with one that is not"
            raise InputError(f"The plan gives {name!r} {self.to}, which it cannot have: {why}.")
        return layers

    def sums(self, layers: Collection[Layer]) -> dict[ir.Node, tuple[int, float]]:
        """The residual sums that go with `layers`: which input is quantised, and its scale."""
        found = {}
        for node, index in residuals(self._model, layers).items():
            value = node.inputs[index]
            if value and self._base.format_of(node) != FP32 and self._has_scale(value):
                found[node] = index, scale_for(self._peaks[value], self.to, FP16)
        return found

    def result(self, node: ir.Node, arguments: list[Any], compute: Kernel) -> np.ndarray:
        """That of a layer's product in 8 bits."""
        fitted, (data, _, *bias), value = self._of[node], arguments, node.inputs[0]
        assert value is not None
        weight = next(each for each in fitted.layer.weights if node in each.nodes)
        by_channel = (-1, *[1] * (0 if fitted.layer.is_dense else data.ndim - 2))
        factors = 1 if fitted.factors is None else fitted.factors.reshape(by_channel)
        data, stored = self._quantised(data, factors, fitted.scales[value]), fitted.stored[weight]
        (found,) = compute([data, stored.dequantised(weight.output_axis), *bias])
        return found if stored.correction is None else found + stored.correction.reshape(by_channel)

    def residual(self, node: ir.Node, arguments: list[Any]) -> tuple[ir.Node, np.ndarray] | None:
        """For a sum that would join an 8-bit convolution: that, and its other input's error."""
        index, scale = self._every_sum.get(node, (0, 0))
        own = node.inputs[1 - index] if scale else None
        if own is None or (convolution := own.producer()) is None:
            return None
        return convolution, self._quantised(arguments[index], 1, scale) - arguments[index]

    def _has_scale(self, value: ir.Value) -> bool:
        return value in self._peaks and 0 < self._peaks[value][SAMPLED].max() < math.inf

    def _quantised(self, array: np.ndarray, factors: np.ndarray | int, scale: float) -> np.ndarray:
        steps = self.to.nearest(np.asarray(array * (factors / np.float32(scale))))
        steps *= np.float32(scale)
        return steps
