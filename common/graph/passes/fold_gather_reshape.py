"""A Gather of constant indices whose axis is then split can use indices of that shape."""

import math
from collections.abc import Iterator

import onnx_ir as ir

from enginesmith.common.graph.constants import add_constant, constant
from enginesmith.common.graph.passes.rewrite import Rewrite


@Rewrite
def fold_gather_reshape(model: ir.Model) -> Iterator[ir.Node]:
    for node in list(model.graph):
        if node.op_type != "Reshape" or node.domain or (gathered := node.inputs[0]) is None:
            continue
        gather, result = gathered.producer(), node.outputs[0]
        if gather is None or gather.op_type != "Gather" or gather.domain:
            continue
        indices = constant(gather.inputs[1])
        if indices is None or indices.ndim != 1 or len(gathered.uses()) > 1:
            continue
        if gathered.is_graph_output() or result.is_graph_output():
            continue
        before, after = gathered.shape, result.shape
        if not (before and after and before.is_static() and after.is_static()):
            continue
        old, new = before.numpy(), after.numpy()
        axis = gather.attributes.get_int("axis", 0) % len(old)
        middle = new[axis : len(new) - (len(old) - axis - 1)]
        if new == (*old[:axis], *middle, *old[axis + 1 :]) and math.prod(middle) == indices.size:
            shaped = add_constant(model.graph, f"{gather.name}_indices", indices.reshape(middle))
            gather.replace_input_with(1, shaped)
            gathered.shape = result.shape
            result.replace_all_uses_with(gathered)
            model.graph.remove(node, safe=True)
            yield gather
