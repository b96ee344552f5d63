"""Folds what only reorders a convolution's input channels, or scales them all, into its weights."""

from collections.abc import Iterator

import numpy as np
import onnx_ir as ir

from enginesmith.common.graph.constants import add_constant, constant
from enginesmith.common.graph.passes.rewrite import Rewrite

_TAME = (1 / 8, 8)  # A larger factor is there to keep values in range, which FP16 will need.


@Rewrite
def fold_conv_input(model: ir.Model) -> Iterator[ir.Node]:
    folded: dict[tuple[ir.Value, ir.Value], ir.Value] = {}  # Shared weights stay shared.
    for conv in model.graph:
        if conv.op_type != "Conv" or conv.domain or (weight := conv.inputs[1]) is None:
            continue
        array, step = constant(weight), _private_producer(conv.inputs[0])
        if array is None or step is None:
            continue
        if _permutes_channels(step) and conv.attributes.get_int("group", 1) == 1:
            data, setting = step.inputs
            changed = array[:, np.argsort(np.asarray(constant(setting)))]
        elif found := _factor(step):
            step, data, setting = found
            changed = array * np.asarray(constant(setting))
        else:
            continue
        assert data is not None and setting is not None
        if (weight, setting) not in folded:
            contiguous = np.ascontiguousarray(changed)
            folded[weight, setting] = add_constant(model.graph, f"{weight.name}_in", contiguous)
        conv.replace_input_with(1, folded[weight, setting])
        step.outputs[0].replace_all_uses_with(data)
        yield conv


def _private_producer(value: ir.Value | None) -> ir.Node | None:
    """The node that makes a value that has one reader."""
    if value is None or len(value.uses()) > 1 or value.is_graph_output():
        return None
    node = value.producer()
    return node if node and not node.domain else None


def _permutes_channels(node: ir.Node) -> bool:
    if node.op_type != "Gather" or node.attributes.get_int("axis", 0) != 1:
        return False
    data, order = node.inputs[0], constant(node.inputs[1])
    if data is None or order is None or data.shape is None or order.shape != (data.shape[1],):
        return False
    return np.array_equal(np.sort(order), np.arange(len(order)))


def _factor(node: ir.Node | None, depth: int = 1) -> tuple[ir.Node, ir.Value, ir.Value] | None:
    """A Mul by one number, there or just inside another Mul (a GELU's half), and its operands."""
    if node is None or node.op_type != "Mul":
        return None
    for data, setting in (node.inputs, node.inputs[::-1]):
        number = constant(setting)
        if data and setting and number is not None and not number.ndim:
            return (node, data, setting) if _TAME[0] <= abs(number) <= _TAME[1] else None
    inner = (_factor(_private_producer(value), 0) for value in node.inputs if depth)
    return next(filter(None, inner), None)
