"""Convolutions of one input with one geometry and one activation become one, and a Split.

A GRU's gates are the usual case. The input is then read once, and the product is wider.
One whose width is a multiple of eight stays, as TensorRT fuses it with the arithmetic after it.
"""

import collections
from collections.abc import Iterator

import numpy as np
import onnx_ir as ir

from enginesmith.common.graph.constants import add_constant, constant
from enginesmith.common.graph.passes.rewrite import Rewrite
from enginesmith.common.graph.passes.speed.align_channels import LANES

_ACTIVATIONS = ("Sigmoid", "Tanh")


@Rewrite
def merge_sibling_convs(model: ir.Model) -> Iterator[ir.Node]:
    families = collections.defaultdict(list)
    for node in model.graph:
        if key := _family(node):
            families[key].append(node)
    stacked: dict[tuple[ir.Value | None, ...], ir.Value] = {}  # Shared weights stay shared.
    for convs in families.values():
        if len(convs) > 1:
            _merge(model.graph, convs, stacked)
            yield from convs


def _family(conv: ir.Node) -> tuple[object, ...] | None:
    if conv.op_type != "Conv" or conv.domain or conv.attributes.get_int("group", 1) != 1:
        return None
    weights, readers = [constant(value) for value in conv.inputs[1:]], conv.successors()
    if any(weight is None for weight in weights) or len(readers) != 1:
        return None
    if not len(np.asarray(weights[0])) % LANES:
        return None
    (activation,) = readers
    results = conv.outputs[0], activation.outputs[0]
    if activation.op_type not in _ACTIVATIONS or activation.graph is not conv.graph:
        return None
    if any(value.is_graph_output() for value in results):
        return None
    geometry = sorted((name, str(attribute.value)) for name, attribute in conv.attributes.items())
    shapes = [weight.shape[1:] for weight in weights if weight is not None]
    return conv.inputs[0], activation.op_type, *geometry, *shapes


def _merge(
    graph: ir.Graph, convs: list[ir.Node], stacked: dict[tuple[ir.Value | None, ...], ir.Value]
) -> None:
    first, activations = convs[0], [conv.successors()[0] for conv in convs]
    weights = []
    for parts in zip(*(conv.inputs[1:] for conv in convs), strict=True):
        arrays = [array for part in parts if (array := constant(part)) is not None]
        if parts not in stacked:
            stacked[parts] = add_constant(graph, f"{parts[0].name}_merged", np.concatenate(arrays))
        weights.append(stacked[parts])
    sizes = add_constant(graph, f"{first.name}_sizes", np.array(list(map(len, arrays)), np.int64))

    tape = ir.tape.Tape()
    wide = tape.op(
        activations[0].op_type, [tape.op("Conv", [first.inputs[0], *weights], first.attributes)]
    )
    pieces = tape.op_multi_out("Split", [wide, sizes], {"axis": 1}, num_outputs=len(convs))
    for node in tape.nodes:
        node.name = f"{first.name}_merged_{node.op_type}"
        node.outputs[0].name = f"{node.name}_out"
        node.metadata_props.update(first.metadata_props)
    graph.insert_before(first, tape.nodes)
    for piece, activation in zip(pieces, activations, strict=True):
        old = activation.outputs[0]
        piece.name, piece.type, piece.shape = old.name, old.type, old.shape
        old.replace_all_uses_with(piece)
    graph.remove([*convs, *activations], safe=True)
