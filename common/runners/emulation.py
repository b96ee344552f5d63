"""Runs an FP16 graph with real rounding, and counts how much of its work is FP16."""

from typing import Any

import numpy as np
import onnx_ir as ir

from enginesmith.common.arrays import Arrays
from enginesmith.common.graph.products import is_product, multiply_adds
from enginesmith.common.runners.interpreter import Interpreter
from enginesmith.common.runners.kernels import Kernel


class EmulatedFp16:
    """A runner for a prepared model. Inputs that the graph declares as half are rounded."""

    def __init__(self, model: ir.Model) -> None:
        self.interpreter = Interpreter(model)
        self._half_inputs = {v.name for v in model.graph.inputs if v.dtype == ir.DataType.FLOAT16}
        self._half_macs = self._macs = 0

    @property
    def fp16_share(self) -> float:
        """Of the multiply-adds run so far; 1 for a graph that has none."""
        return self._half_macs / self._macs if self._macs else 1.0

    def __call__(self, inputs: Arrays) -> Arrays:
        return self.interpreter(self.feed(inputs), self._count)

    def feed(self, inputs: Arrays) -> Arrays:
        with np.errstate(over="ignore"):
            return {
                k: v.astype(np.float16) if k in self._half_inputs else v for k, v in inputs.items()
            }

    def _count(self, node: ir.Node, arguments: list[Any], compute: Kernel) -> list[Any]:
        results = compute(arguments)
        if is_product(node):
            work = multiply_adds(node, arguments, next(r for r in results if r is not None))
            self._macs += work
            self._half_macs += work * (arguments[0].dtype == np.float16)
        return results
