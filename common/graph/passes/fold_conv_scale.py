"""Folds a constant factor per channel into the convolution before it, as for a batch norm."""

from collections.abc import Iterator

import numpy as np
import onnx_ir as ir

from enginesmith.common.graph.constants import add_constant, constant
from enginesmith.common.graph.passes.rewrite import Rewrite


@Rewrite
def fold_conv_scale(model: ir.Model) -> Iterator[ir.Node]:
    folded: dict[tuple[ir.Value, ir.Value], ir.Value] = {}  # Shared weights stay shared.
    for node in list(model.graph):
        if node.op_type != "Mul" or node.domain or node.outputs[0].is_graph_output():
            continue
        for result, scale in (node.inputs, node.inputs[::-1]):
            conv = result.producer() if result else None
            if not (result and scale and conv) or (factors := _factors(conv, scale)) is None:
                continue
            for index, weight in enumerate(conv.inputs[1:], 1):
                if weight is not None and (array := constant(weight)) is not None:
                    if (weight, scale) not in folded:
                        scaled = array * factors.reshape(-1, *[1] * (array.ndim - 1))
                        folded[weight, scale] = add_constant(
                            model.graph, f"{weight.name}_x", scaled
                        )
                    conv.replace_input_with(index, folded[weight, scale])
            node.outputs[0].replace_all_uses_with(result)
            model.graph.remove(node, safe=True)
            yield conv
            break


def _factors(conv: ir.Node, scale: ir.Value) -> np.ndarray | None:
    """One factor, or one per output channel, if the scale can be folded into `conv`."""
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
