"""Measures a graph on samples: how large each tensor gets, and how much work each node does."""

import collections
import math
from collections.abc import Iterable
from typing import Any

import numpy as np
import onnx_ir as ir

from enginesmith.common.base.arrays import Arrays, is_float
from enginesmith.common.graph.products import is_counted, multiply_adds
from enginesmith.common.runners.choose import runner_for
from enginesmith.common.runners.interpreter import Hook
from enginesmith.common.runners.kernels import Kernel


class Survey:
    """A runner that takes notes. Only numbers are kept, never tensors."""

    def __init__(self, model: ir.Model) -> None:
        self.interpreter = runner_for(model)
        self.runs = 0
        self.peaks: dict[ir.Value, float] = {}  # The largest finite magnitude
        self.macs: collections.Counter[ir.Node] = collections.Counter()  # Over all runs
        self.elements: collections.Counter[ir.Node] = collections.Counter()  # Of its results
        self.calls: collections.Counter[ir.Node] = collections.Counter()
        self.written: collections.Counter[ir.Value] = collections.Counter()  # Bytes
        self.terms: dict[ir.Node, int] = {}  # The longest sum in a norm or a mean
        self.reached: set[ir.Node] = set()
        self.types: dict[ir.Node, np.dtype] = {}  # Of its first float result
        self.not_finite: set[ir.Value] = set()

    def __call__(self, inputs: Arrays) -> Arrays:
        self.runs += 1
        for value in self.interpreter.model.graph.inputs:
            self.written[value] += getattr(inputs.get(str(value.name)), "nbytes", 0)
        return self.interpreter(inputs, self._note)

    def ranges(self, inputs: Arrays, hook: Hook | None = None) -> Arrays:
        """Runs inputs that are to widen the ranges, and are not typical of the work."""

        def both(node: ir.Node, arguments: list[Any], compute: Kernel) -> list[Any]:
            inner = (lambda given: hook(node, list(given), compute)) if hook else compute
            return self._note(node, arguments, inner)

        counts = self.macs.copy(), self.elements.copy(), self.calls.copy(), self.written.copy()
        try:
            return self.interpreter(inputs, both)
        finally:
            self.macs, self.elements, self.calls, self.written = counts

    def share(self, nodes: Iterable[ir.Node]) -> float:
        """The share of all multiply-adds that these nodes do."""
        return sum(self.macs[node] for node in nodes) / max(self.macs.total(), 1)

    def _note(self, node: ir.Node, arguments: list[Any], compute: Kernel) -> list[Any]:
        results = compute(arguments)
        self.reached.add(node)
        self.calls[node] += 1
        if floats := [result for result in results if is_float(result)]:
            self.types[node] = floats[0].dtype
        self.elements[node] += sum(result.size for result in floats)
        if terms := _terms(node, arguments, results):
            self.terms[node] = max(self.terms.get(node, 0), terms)
        if is_counted(node):
            first = next(result for result in results if result is not None)
            self.macs[node] += multiply_adds(node, arguments, first)
        for value, array in zip(node.inputs, arguments, strict=True):
            known = value and value.is_initializer() and value in self.peaks
            if value and not value.producer() and not known:
                self._widen(value, array)
        for value, array in zip(node.outputs, results, strict=True):
            self._widen(value, array)
            self.written[value] += getattr(array, "nbytes", 0)
        return results

    def _widen(self, value: ir.Value, array: Any) -> None:
        if is_float(array):
            if not math.isfinite(largest := _magnitude(array)):
                self.not_finite.add(value)
                largest = peak(array)
            self.peaks[value] = max(self.peaks.get(value, 0.0), largest)


def _terms(node: ir.Node, arguments: list[Any], results: list[Any]) -> int:
    if node.op_type == "InstanceNormalization":
        return math.prod(arguments[0].shape[2:])
    if node.op_type == "GroupNormalization":
        return math.prod(arguments[0].shape[1:]) // (node.attributes.get_int("num_groups") or 1)
    if node.op_type in ("LayerNormalization", "RMSNormalization"):
        return math.prod(arguments[0].shape[node.attributes.get_int("axis", -1) :])
    if node.op_type in ("GlobalAveragePool", "ReduceMean"):
        return arguments[0].size // max(results[0].size, 1)
    return 0


def fill_in_types(model: ir.Model, inputs: Arrays) -> None:
    """Types, by running the graph, what inference cannot: all that follows a vendor's operator."""

    def note(node: ir.Node, arguments: list[Any], compute: Kernel) -> list[Any]:
        results = compute(arguments)
        for value, result in zip(node.outputs, results, strict=True):
            if value.type is None and isinstance(result, np.ndarray):
                value.dtype = ir.DataType.from_numpy(result.dtype)
        return results

    if any(v.name and v.type is None for node in model.graph.all_nodes() for v in node.outputs):
        runner_for(model)(inputs, note)


def peak(array: np.ndarray) -> float:
    """The largest finite magnitude. Narrow formats hold infinities, so they do not count."""
    largest = _magnitude(array)
    return largest if math.isfinite(largest) else _magnitude(array[np.isfinite(array)])


def _magnitude(array: np.ndarray) -> float:
    """The largest, or NaN. NumPy compares 16-bit floats slowly, and their bits quickly."""
    if array.itemsize != 2:
        return float(np.maximum(array.max(initial=0), -array.min(initial=0)))
    positive, negative = (int(array.view(bits).max(initial=0)) for bits in (np.int16, np.uint16))
    return float(np.array(max(positive, negative & 0x7FFF), np.uint16).view(array.dtype))
