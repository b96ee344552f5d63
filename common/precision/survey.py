"""Measures a graph on samples: how large each tensor gets, and how much work each node does."""

import collections
import math
from collections.abc import Iterable
from typing import Any

import numpy as np
import onnx_ir as ir

from enginesmith.common.arrays import Arrays, is_float
from enginesmith.common.graph.products import is_product, multiply_adds
from enginesmith.common.runners.interpreter import Interpreter
from enginesmith.common.runners.kernels import Kernel


class Survey:
    """A runner that takes notes. Only numbers are kept, never tensors."""

    def __init__(self, model: ir.Model) -> None:
        self.interpreter = Interpreter(model)
        self.runs = 0
        self.peaks: dict[ir.Value, float] = {}  # The largest finite magnitude
        self.macs: collections.Counter[ir.Node] = collections.Counter()  # Over all runs
        self.elements: collections.Counter[ir.Node] = collections.Counter()  # Of its results
        self.terms: dict[ir.Node, int] = {}  # The longest sum in a norm or a mean
        self.reached: set[ir.Node] = set()

    def __call__(self, inputs: Arrays) -> Arrays:
        self.runs += 1
        return self.interpreter(inputs, self._note)

    def share(self, nodes: Iterable[ir.Node]) -> float:
        """The share of all multiply-adds that these nodes do."""
        return sum(self.macs[node] for node in nodes) / max(self.macs.total(), 1)

    def _note(self, node: ir.Node, arguments: list[Any], compute: Kernel) -> list[Any]:
        results = compute(arguments)
        self.reached.add(node)
        self.elements[node] += sum(result.size for result in results if is_float(result))
        if terms := _terms(node, arguments, results):
            self.terms[node] = max(self.terms.get(node, 0), terms)
        if is_product(node):
            first = next(result for result in results if result is not None)
            self.macs[node] += multiply_adds(node, arguments, first)
        for value, array in zip(node.inputs, arguments, strict=True):
            if (
                value
                and not value.producer()
                and not (value.is_initializer() and value in self.peaks)
            ):
                self._widen(value, array)
        for value, array in zip(node.outputs, results, strict=True):
            self._widen(value, array)
        return results

    def _widen(self, value: ir.Value, array: Any) -> None:
        if is_float(array):
            self.peaks[value] = max(self.peaks.get(value, 0.0), peak(array))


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
        Interpreter(model)(inputs, note)


def peak(array: np.ndarray) -> float:
    """The largest finite magnitude. Half precision holds infinities, so they do not count."""
    largest = max(float(array.max(initial=0)), -float(array.min(initial=0)))
    return largest if math.isfinite(largest) else peak(array[np.isfinite(array)])
