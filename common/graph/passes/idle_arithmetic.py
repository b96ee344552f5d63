"""Removes the adding of exactly 0, and the multiplying by exactly 1."""

from collections.abc import Iterator

import onnx_ir as ir

from enginesmith.common.graph.constants import constant
from enginesmith.common.graph.passes.rewrite import Rewrite

# The number that does nothing, and the inputs at which it may stand.
_IDLE = {"Add": (0, (1, 0)), "Sub": (0, (1,)), "Mul": (1, (1, 0)), "Div": (1, (1,))}


@Rewrite
def remove_idle_arithmetic(model: ir.Model) -> Iterator[ir.Node]:
    for node in model.graph.all_nodes():
        idle, places = _IDLE.get("" if node.domain else node.op_type, (0, ()))
        for index in places:
            number = constant(node.inputs[index])
            if number is not None and not number.ndim and number == idle:
                data, node.op_type = node.inputs[1 - index], "Identity"
                node.resize_inputs(1)
                node.replace_input_with(0, data)
                yield node
                break
