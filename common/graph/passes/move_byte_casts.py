"""Moves the Casts of uint8 to the graph's ends, the only place where TensorRT takes that type."""

from collections.abc import Iterator

import onnx_ir as ir

from enginesmith.common.graph.constants import constant
from enginesmith.common.graph.passes.rewrite import Rewrite, is_op
from enginesmith.common.graph.prepare import fresh_name, names_in

# They only move the values of their first input, so a Cast gives the same before and after.
_MOVERS = frozenset(
    {"Concat", "DepthToSpace", "Expand", "Flatten", "Gather", "Identity", "Reshape", "Slice"}
    | {"SpaceToDepth", "Split", "Squeeze", "Tile", "Transpose", "Unsqueeze"}
    | {"GatherElements", "GatherND", "Pad"}
)
_BYTE = ir.DataType.UINT8


@Rewrite
def cast_bytes_first(model: ir.Model) -> Iterator[ir.Node]:
    graph = model.graph
    sources = [value for value in graph.inputs if value.dtype == _BYTE]
    moved: set[ir.Value | None] = set()
    for node in graph:
        data = node.inputs if node.op_type == "Concat" else node.inputs[:1]
        if _only_moves(node) and moved.union(sources).issuperset(data):
            moved.update(node.outputs)

    def is_mover(node: ir.Node) -> bool:
        return node.outputs[0] in moved

    for value in filter(None, moved):
        readers = (n for n in value.consumers() if not is_mover(n))
        if value.is_graph_output() or any(n.op_type not in ("Cast", "Shape") for n in readers):
            return
    for source in sources:
        if uses := [use for use in source.uses() if is_mover(use.node)]:
            cast = _to_float(model, source)
            graph.insert_before(graph[0], cast)
            for node, index in uses:
                node.replace_input_with(index, cast.outputs[0])
            yield cast
    for value in filter(None, moved):
        value.dtype = ir.DataType.FLOAT
        if is_op(pad := value.producer(), "Pad") and len(pad.inputs) > 2:
            pad.replace_input_with(2, None)


@Rewrite
def cast_bytes_last(model: ir.Model) -> Iterator[ir.Node]:
    for output in list(model.graph.outputs):
        chain, node = [], output.producer()
        while node and node.op_type in _MOVERS - {"Concat", "Pad", "Split"} and node.inputs[0]:
            chain.append(node)
            data = node.inputs[0]
            node = None if data.is_graph_output() or len(data.uses()) > 1 else data.producer()
        if output.dtype != _BYTE or output.uses() or not chain or not is_op(node, "Cast"):
            continue
        source, spare = node.inputs[0], node.outputs[0]
        assert source is not None
        chain[-1].replace_input_with(0, source)
        for mover in chain[1:]:
            mover.outputs[0].type = source.type
        last = chain[0]
        moved = ir.node(last.op_type, last.inputs, dict(last.attributes), name=last.name)
        moved.outputs[0].name = spare.name
        cast = ir.node("Cast", moved.outputs, {"to": _BYTE}, name=node.name)
        ir.convenience.replace_nodes_and_values(
            model.graph, last, [node, last], [moved, cast], [output], cast.outputs
        )
        yield cast


def _only_moves(node: ir.Node) -> bool:
    """A Pad's own value has a type too. One of 0 can be left out."""
    if node.op_type == "Pad" and (filling := [*node.inputs, None, None][2]):
        return (values := constant(filling)) is not None and not values.any()
    return node.op_type in _MOVERS


def _to_float(model: ir.Model, value: ir.Value) -> ir.Node:
    taken, to = names_in(model), ir.DataType.FLOAT
    name = fresh_name(f"{value.name}_cast", taken)
    result = ir.val(fresh_name(f"{value.name}_float", taken), to, value.shape)
    return ir.node("Cast", [value], {"to": to}, outputs=[result], name=name)
