"""Folds a constant factor or shift per channel into the convolution before it: a batch norm."""

from collections.abc import Iterator

import numpy as np
import onnx_ir as ir

from enginesmith.common.graph.constants import add_constant, constant
from enginesmith.common.graph.passes.rewrite import Rewrite

_Folded = dict[tuple[ir.Value | None, ir.Value, str], ir.Value]  # Shared weights stay shared.


@Rewrite
def fold_conv_scale(model: ir.Model) -> Iterator[ir.Node]:
    folded: _Folded = {}
    for node in list(model.graph):
        if node.op_type not in ("Add", "Mul") or node.domain or node.outputs[0].is_graph_output():
            continue
        for result, given in (node.inputs, node.inputs[::-1]):
            conv = result.producer() if result else None
            if not (result and given and conv) or (numbers := _per_channel(conv, given)) is None:
                continue
            (_scale if node.op_type == "Mul" else _shift)(conv, given, numbers, folded)
            node.outputs[0].replace_all_uses_with(result)
            model.graph.remove(node, safe=True)
            yield conv
            break


def _scale(conv: ir.Node, given: ir.Value, factors: np.ndarray, folded: _Folded) -> None:
    for index, weight in enumerate(conv.inputs[1:], 1):
        if weight is not None and (array := constant(weight)) is not None:
            if (key := (weight, given, "Mul")) not in folded:
                scaled = array * factors.reshape(-1, *[1] * (array.ndim - 1))
                folded[key] = _beside(conv, f"{weight.name}_x", scaled)
            conv.replace_input_with(index, folded[key])


def _shift(conv: ir.Node, given: ir.Value, shifts: np.ndarray, folded: _Folded) -> None:
    conv.resize_inputs(3)
    weight, bias = conv.inputs[1:]
    if (key := (bias or weight, given, "Add")) not in folded:
        old = np.zeros(len(np.asarray(constant(weight))), shifts.dtype)
        old = old if bias is None else np.asarray(constant(bias))
        folded[key] = _beside(conv, f"{given.name}_bias", old + shifts)
    conv.replace_input_with(2, folded[key])


def _beside(conv: ir.Node, name: str, array: np.ndarray) -> ir.Value:
    assert conv.graph is not None
    return add_constant(conv.graph, name, array)


def _per_channel(conv: ir.Node, scale: ir.Value) -> np.ndarray | None:
    """One number, or one per output channel, if `scale` can be folded into `conv`."""
    result, factors = conv.outputs[0], constant(scale)
    if conv.op_type != "Conv" or conv.domain or factors is None:
        return None
    weights = [constant(value) for value in conv.inputs[1:] if value is not None]
    if len(result.uses()) > 1 or result.is_graph_output() or any(w is None for w in weights):
        return None
    assert weights[0] is not None
    channels, rank = len(weights[0]), weights[0].ndim
    shape = (1,) * (rank - factors.ndim) + factors.shape
    allowed = ((1,) * rank, (1, channels) + (1,) * (rank - 2))
    return factors.reshape(-1) if shape in allowed else None
