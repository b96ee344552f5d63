"""Folds a constant factor per output into the dense layer before it, as for a layer scale."""

from collections.abc import Iterator

import numpy as np
import onnx_ir as ir

from enginesmith.common.graph.constants import add_constant, constant
from enginesmith.common.graph.passes.rewrite import Rewrite

_VIEWS = ("Reshape", "Identity")


@Rewrite
def fold_dense_scale(model: ir.Model) -> Iterator[ir.Node]:
    for node in list(model.graph):
        if node.op_type != "Mul" or node.domain or node.outputs[0].is_graph_output():
            continue
        for result, scale in (node.inputs, node.inputs[::-1]):
            factors = constant(scale)
            if result is None or factors is None or factors.ndim != 1 or len(factors) < 2:
                continue
            if places := _weights_behind(result, len(factors)):
                for reader, index, is_turned in places:
                    weight = reader.inputs[index]
                    assert weight is not None
                    scaled = np.asarray(constant(weight)) * factors.reshape(-1, *[1] * is_turned)
                    changed = add_constant(model.graph, f"{weight.name}_x", scaled)
                    reader.replace_input_with(index, changed)
                node.outputs[0].replace_all_uses_with(result)
                model.graph.remove(node, safe=True)
                yield places[-1][0]
                break


def _weights_behind(value: ir.Value | None, width: int) -> list[tuple[ir.Node, int, bool]]:
    """The bias and the weight that make `value`, and whether each has its outputs first."""
    if not value or len(value.uses()) > 1 or value.is_graph_output():
        return []
    node = value.producer()
    if not node or node.domain or not value.shape or value.shape[-1] != width:
        return []
    if node.op_type in _VIEWS:
        return _weights_behind(node.inputs[0], width)
    ranks = [_own_rank(given) for given in node.inputs]
    if node.op_type == "Add" and 1 in ranks:
        rest = _weights_behind(node.inputs[1 - (bias := ranks.index(1))], width)
        return [(node, bias, False), *rest] if rest else []
    if node.op_type in ("Gemm", "MatMul") and ranks[1:] in ([2], [2, 1]):
        weight = node, 1, bool(node.attributes.get_int("transB"))
        return [*[(node, 2, False)] * (len(ranks) > 2), weight]
    return []


def _own_rank(value: ir.Value | None) -> int | None:
    """Of a constant that nothing else reads. A copy of another would make the file larger."""
    array = constant(value)
    return None if value is None or array is None or len(value.uses()) > 1 else array.ndim
