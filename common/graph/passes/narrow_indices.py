"""A Gather takes int32 indices as they are. The exporters first copy them into int64."""

from collections.abc import Iterator

import onnx_ir as ir

from enginesmith.common.graph.passes.rewrite import Rewrite

_GATHERS = ("Gather", "GatherElements")
_WIDENING = ir.DataType.INT32, ir.DataType.INT64


@Rewrite
def narrow_indices(model: ir.Model) -> Iterator[ir.Node]:
    for node in model.graph.all_nodes():
        indices = node.inputs[1] if node.op_type in _GATHERS and not node.domain else None
        cast = indices.producer() if indices else None
        source = cast.inputs[0] if cast and cast.op_type == "Cast" else None
        if source and indices and (source.dtype, indices.dtype) == _WIDENING:
            node.replace_input_with(1, source)
            yield node
