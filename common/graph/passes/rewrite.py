"""Makes an onnx-ir pass of a function."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import onnx_ir as ir


@dataclass(frozen=True)
class Rewrite(ir.passes.InPlacePass):
    """Decorates a function that changes a model in place, and yields each node that it changes."""

    function: Callable[[ir.Model], Iterator[ir.Node]]

    def call(self, model: ir.Model) -> ir.passes.PassResult:
        return ir.passes.PassResult(model, modified=bool(list(self.function(model))))
