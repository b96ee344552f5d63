"""Runs an FP16 graph with real rounding, and notes its ranges and how much of its work is FP16."""

import collections
import math
from typing import Any

import numpy as np
import onnx_ir as ir

from enginesmith.common.arrays import Arrays, is_float
from enginesmith.common.exhibits import NodeFacts
from enginesmith.common.graph.modules import place
from enginesmith.common.graph.products import is_product, multiply_adds
from enginesmith.common.runners.interpreter import Interpreter
from enginesmith.common.runners.kernels import Kernel


class EmulatedFp16:
    """A runner for a prepared model. Inputs that the graph declares as half are rounded."""

    def __init__(self, model: ir.Model) -> None:
        self.interpreter = Interpreter(model)
        self._half_inputs = {v.name for v in model.graph.inputs if v.dtype == ir.DataType.FLOAT16}
        self._peaks: dict[ir.Node, float] = {}
        self._half: set[ir.Node] = set()
        self._macs: collections.Counter[ir.Node] = collections.Counter()

    @property
    def fp16_share(self) -> float:
        """Of the multiply-adds run so far; 1 for a graph that has none."""
        total = self._macs.total()
        return sum(self._macs[node] for node in self._half) / total if total else 1.0

    def node_facts(self) -> list[NodeFacts]:
        """Of the nodes that have given floats so far, but for the Casts."""
        return [
            NodeFacts(str(n.name), n.op_type, place(n), n in self._half, largest)
            for n, largest in self._peaks.items()
        ]

    def __call__(self, inputs: Arrays) -> Arrays:
        return self.interpreter(self.feed(inputs), self._count)

    def feed(self, inputs: Arrays) -> Arrays:
        with np.errstate(over="ignore"):
            return {
                k: v.astype(np.float16) if k in self._half_inputs else v for k, v in inputs.items()
            }

    def _count(self, node: ir.Node, arguments: list[Any], compute: Kernel) -> list[Any]:
        results = compute(arguments)
        floats = [result for result in results if is_float(result)]
        if floats and node.op_type != "Cast":
            self._peaks[node] = max(self._peaks.get(node, 0.0), *map(_magnitude, floats))
            if floats[0].dtype == np.float16:
                self._half.add(node)
        if is_product(node):
            self._macs[node] += multiply_adds(
                node, arguments, next(r for r in results if r is not None)
            )
        return results


def _magnitude(array: np.ndarray) -> float:
    """The largest, or infinity for NaN. NumPy compares halves slowly, and their bits quickly."""
    if array.dtype == np.float16:
        positive, negative = (
            array.view(np.int16).max(initial=0),
            array.view(np.uint16).max(initial=0),
        )
        largest = float(np.uint16(max(int(positive), int(negative) & 0x7FFF)).view(np.float16))
    else:
        largest = float(np.maximum(array.max(initial=0), -array.min(initial=0)))
    return math.inf if math.isnan(largest) else largest
