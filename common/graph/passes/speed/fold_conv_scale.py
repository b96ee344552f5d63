"""Folds a constant factor or shift per channel into the convolution before it: a batch norm."""

import functools
from collections.abc import Iterator

import numpy as np
import onnx_ir as ir

from enginesmith.common.graph.constants import add_constant, constant
from enginesmith.common.graph.passes.rewrite import (
    Rewrite,
    private_producer,
    select,
    stored_weights,
)


@Rewrite
def fold_conv_scale(model: ir.Model) -> Iterator[ir.Node]:
    scaled, shifted = functools.cache(_scaled), functools.cache(_shifted)  # Shared weights stay so.
    for node in select(model.graph, "Add", "Mul"):
        for result, given in (node.inputs, node.inputs[::-1]):
            conv = private_producer(result, "Conv")
            if not conv or not _is_per_channel(given, conv) or node.outputs[0].is_graph_output():
                continue
            if node.op_type == "Mul":
                for index, weight in enumerate(conv.inputs[1:], 1):
                    conv.replace_input_with(index, scaled(model.graph, weight, given))
            else:
                conv.resize_inputs(3)
                kernel, bias = conv.inputs[1:]
                conv.replace_input_with(2, shifted(model.graph, bias or kernel, given))
            node.outputs[0].replace_all_uses_with(conv.outputs[0])
            model.graph.remove(node, safe=True)
            yield conv
            break


def _scaled(graph: ir.Graph, weight: ir.Value, given: ir.Value) -> ir.Value:
    array = np.asarray(constant(weight))
    factors = np.asarray(constant(given)).reshape(-1, *[1] * (array.ndim - 1))
    return add_constant(graph, f"{weight.name}_x", array * factors)


def _shifted(graph: ir.Graph, weight: ir.Value, given: ir.Value) -> ir.Value:
    """A new bias. `weight` is the old one, or the kernel if there is none."""
    array, shifts = np.asarray(constant(weight)), np.asarray(constant(given)).reshape(-1)
    old = array if array.ndim == 1 else np.zeros(len(array), shifts.dtype)
    return add_constant(graph, f"{given.name}_bias", old + shifts)


def _is_per_channel(given: ir.Value | None, conv: ir.Node) -> bool:
    """Whether it is one number, or one per output channel, and so can be folded into `conv`."""
    numbers, weights = constant(given), stored_weights(conv)
    if numbers is None or not weights:
        return False
    channels, rank = len(weights[0]), weights[0].ndim
    shape = (1,) * (rank - numbers.ndim) + numbers.shape
    return shape in ((1,) * rank, (1, channels) + (1,) * (rank - 2))
