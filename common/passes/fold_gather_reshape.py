"""A Gather of constant indices whose axis is then split can use indices of that shape."""

import math

import onnx_ir as ir

from enginesmith.common.passes.constants import add_constant, constant


def fold_gather_reshape(model: ir.Model) -> None:
    for node in list(model.graph):
        if node.op_type != "Reshape" or node.domain or (gathered := node.inputs[0]) is None:
            continue
        gather, result = gathered.producer(), node.outputs[0]
        if (
            gather is None
            or gather.op_type != "Gather"
            or gather.domain
            or len(gathered.uses()) > 1
        ):
            continue
        indices = constant(gather.inputs[1])
        if (
            indices is None
            or indices.ndim != 1
            or gathered.is_graph_output()
            or result.is_graph_output()
        ):
            continue
        if not (
            gathered.shape
            and result.shape
            and gathered.shape.is_static()
            and result.shape.is_static()
        ):
            continue
        old, new = gathered.shape.numpy(), result.shape.numpy()
        axis = gather.attributes.get_int("axis", 0) % len(old)
        middle = new[axis : len(new) - (len(old) - axis - 1)]
        if new == (*old[:axis], *middle, *old[axis + 1 :]) and math.prod(middle) == indices.size:
            shaped = add_constant(model.graph, f"{gather.name}_indices", indices.reshape(middle))
            gather.replace_input_with(1, shaped)
            gathered.shape = result.shape
            result.replace_all_uses_with(gathered)
            model.graph.remove(node, safe=True)
