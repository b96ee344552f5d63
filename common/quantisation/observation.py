"""Watches the layers' inputs while samples run. What it keeps does not grow with their number."""

import collections
import contextlib
import math
from collections.abc import Callable, Sequence
from typing import Any

import ml_dtypes
import numpy as np
import onnx_ir as ir

from enginesmith.common.base import progress
from enginesmith.common.base.arrays import Arrays, Sample
from enginesmith.common.base.errors import InputError
from enginesmith.common.graph.products import padding_before
from enginesmith.common.quantisation.layers import Layer, sums
from enginesmith.common.runners.interpreter import Hook
from enginesmith.common.runners.kernels import Kernel

# A row is all the values that one output position reads. These bound the memory that rows take.
_MOST_ROWS, _FEWEST_ROWS, _MOST_VALUES = 4096, 256, 2**27
_BLOCKS = 8  # Of neighbouring samples, each with its own peaks
_KEPT_AS = ml_dtypes.bfloat16  # Its steps are finer than those that are chosen with it.


class Observer:
    """Records the peak of each tensor that may be quantised, and some of each layer's rows."""

    def __init__(self, model: ir.Model, layers: Sequence[Layer]) -> None:
        self.layers = layers
        self.peaks: dict[ir.Value, np.ndarray] = {}  # (blocks)
        self.channel_peaks: dict[Layer, np.ndarray] = {}  # (blocks, channels)
        self._rows: dict[Layer, list[np.ndarray]] = collections.defaultdict(list)
        self._layers = {node: layer for layer in layers for node in layer.weights[0].nodes}
        added = sums(model, {n for layer in layers for n in layer.nodes if not layer.is_dense})
        self._added = {node.inputs[index] for node, index in added.items()}
        self._rows_per_run, self._block, self._blocks = 0.0, 0, 1
        self._chance = np.random.default_rng(0)

    def watch(
        self,
        run: Callable[[Arrays, Hook], object],
        samples: Sequence[Sample],
        rare: Sequence[Sample],
        floors: tuple[Sequence[Sample], Sequence[Sample]],
    ) -> None:
        """The `rare` inputs only widen the peaks, and are a block of their own.

        So are each of the `floors`: inputs that the scales have to hold, and the probes.
        """
        width = sum(layer.groups * layer.weights[0].as_matrix(1).shape[2] for layer in self.layers)
        rows = min(max(_MOST_VALUES // width, _FEWEST_ROWS), _MOST_ROWS)
        blocks = min(_BLOCKS, len(samples))
        self._blocks = blocks + bool(rare) + len(floors)
        last = {sample: block for block in (-2, -1) for sample in floors[block]}
        for index, sample in enumerate(progress.track([*samples, *rare, *last], "Calibrating")):
            self._block = last.get(sample, min(index * blocks // len(samples), blocks))
            self._rows_per_run = rows / len(samples) if index < len(samples) else 0
            with contextlib.suppress(InputError):  # A derived one may not suit the graph.
                run(sample.inputs, self._note)

    def rows(self, layer: Layer) -> np.ndarray | None:
        """(groups, rows, inputs of one output). They are handed over, and kept no longer."""
        if not (parts := self._rows.pop(layer, None)):
            return None
        rows = np.concatenate(parts).astype(np.float32)
        return np.ascontiguousarray(rows.reshape(len(rows), layer.groups, -1).swapaxes(0, 1))

    def _note(self, node: ir.Node, arguments: list[Any], compute: Kernel) -> list[Any]:
        results = compute(arguments)
        for value, array in zip(node.inputs, arguments, strict=True):
            if value is not None and value in self._added and node.op_type == "Add":
                peak = np.maximum(array.max(initial=0), -array.min(initial=0))
                self._widen(self.peaks, value, peak)
        if (layer := self._layers.get(node)) and (data := arguments[0]).size and results[0].size:
            axis = data.ndim - 1 if layer.is_dense else 1
            rest = tuple(other for other in range(data.ndim) if other != axis)
            peaks = np.maximum(data.max(rest), -data.min(rest))
            self._widen(self.channel_peaks, layer, peaks)
            self._widen(self.peaks, node.inputs[0], peaks.max())
            if self._rows_per_run and node.op_type != "ConvTranspose":
                count = math.ceil(self._rows_per_run / len(layer.weights[0].nodes))
                rows = self._some_rows(node, arguments, results[0], count)
                self._rows[layer].append(rows.astype(_KEPT_AS))
        return results

    def _widen(self, known: dict[Any, np.ndarray], key: object, peaks: np.ndarray) -> None:
        if key not in known:
            known[key] = np.zeros((self._blocks, *peaks.shape), np.float32)
        if self._block < 0:
            peaks = np.nan_to_num(peaks, posinf=0)
        known[key][self._block] = np.maximum(known[key][self._block], peaks)

    def _some_rows(
        self, node: ir.Node, arguments: list[Any], result: np.ndarray, count: int
    ) -> np.ndarray:
        data, weight = arguments[:2]
        places = (len(result), *result.shape[2:]) if node.op_type == "Conv" else data.shape[:-1]
        total = math.prod(places)
        chosen = self._chance.choice(total, min(count, total), replace=False)
        if node.op_type != "Conv":
            return data.reshape(total, -1)[chosen]
        return _patches(node, data, weight.shape[2:], np.unravel_index(chosen, places), places[1:])


def _patches(
    node: ir.Node,
    data: np.ndarray,
    kernel: Sequence[int],
    at: Sequence[np.ndarray],
    sides: Sequence[int],
) -> np.ndarray:
    """(positions, channels * taps), for the positions `at` of a result with these `sides`."""
    ones = [1] * len(kernel)
    strides, gaps = (node.attributes.get_ints(name, ones) for name in ("strides", "dilations"))
    taps = np.indices(kernel).reshape(len(kernel), -1)
    before = padding_before(node, data.shape[2:], kernel, sides)
    places, inside = [], np.ones((len(at[0]), taps.shape[1]), bool)
    for axis, size in enumerate(data.shape[2:]):
        place = at[axis + 1][:, None] * strides[axis] - before[axis] + taps[axis] * gaps[axis]
        inside &= (place >= 0) & (place < size)
        places.append(place.clip(0, size - 1))
    values = np.moveaxis(data, 1, -1)[(at[0][:, None], *places)] * inside[..., None]
    return values.swapaxes(1, 2).reshape(len(values), -1)
