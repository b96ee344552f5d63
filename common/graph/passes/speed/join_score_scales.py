"""An attention's scale is applied to its queries alone.

PyTorch's exporters apply its root to the queries and to the transposed keys. The keys then take
two more passes before the fused attention can read them.
"""

from collections.abc import Iterator

import numpy as np
import onnx_ir as ir

from enginesmith.common.graph.constants import add_constant, constant
from enginesmith.common.graph.passes.rewrite import Rewrite, private_producer, select


@Rewrite
def join_score_scales(model: ir.Model) -> Iterator[ir.Node]:
    for node in select(model.graph, "MatMul"):
        queries, keys = map(_scaling, node.inputs)
        if queries and keys and queries[1] == keys[1]:
            joined = add_constant(model.graph, f"{node.name}_scale", np.asarray(keys[1] ** 2))
            queries[0].replace_input_with(1, joined)
            node.replace_input_with(1, keys[0].inputs[0])
            yield node


def _scaling(value: ir.Value | None) -> tuple[ir.Node, np.ndarray] | None:
    """The Mul by one number under 1 that makes a value for one reader, and that number."""
    if not (node := private_producer(value, "Mul")):
        return None
    number = constant(node.inputs[1])
    is_root = number is not None and number.size == 1 and number.ndim < 2 and 2**-4 <= number <= 1
    return (node, np.asarray(number)) if is_root else None
