"""Takes the Casts off the tensors that only go from one call to another, such as a cache.

With float32 ends, an FP16 decoder would convert its whole cache twice for every token.
"""

from collections.abc import Iterator

import onnx_ir as ir

from enginesmith.common.graph.contract import CONTRACT_KEY, Contract, carried_in
from enginesmith.common.graph.passes.rewrite import Rewrite
from enginesmith.common.precision.operators import takes_either

_HALF = ir.DataType.FLOAT16


@Rewrite
def narrow_carried(model: ir.Model) -> Iterator[ir.Node]:
    """No value changes: a tensor that some node needs in float32 stays so."""
    graph, names = model.graph, set(carried_in(model))
    for value in (value for value in graph.inputs if value.name in names):
        casts = [node for node in value.consumers() if not takes_either(node) or _is_cast(node)]
        if casts and all(_is_cast(n) and n.outputs[0].dtype == _HALF for n in casts):
            value.type = ir.TensorType(_HALF)
            for idle in (node for node in casts if not node.outputs[0].is_graph_output()):
                idle.outputs[0].replace_all_uses_with(value)
                assert idle.graph is not None
                idle.graph.remove(idle, safe=True)
            yield from casts
    for index, value in enumerate(list(graph.outputs)):
        cast = value.producer()
        source = cast.inputs[0] if cast and _is_cast(cast) and value.name in names else None
        if not cast or not source or not source.producer() or source.is_graph_output():
            continue
        if source.dtype == _HALF:
            source.name, value.name, source.shape = value.name, source.name, value.shape
            graph.outputs[index] = source
            if not value.uses():
                graph.remove(cast, safe=True)
            yield cast
    if names and CONTRACT_KEY in model.metadata_props:
        Contract.of(model).write_into(model)


def _is_cast(node: ir.Node) -> bool:
    return node.op_type == "Cast" and not node.domain
