"""Convolutions of one input with one geometry and one activation become one, and a Split.

A GRU's gates are the usual case. The input is then read once, and the product is wider.
One whose width is a multiple of eight stays, as TensorRT fuses it with the arithmetic after it.
"""

import collections
import functools
from collections.abc import Callable, Iterator

import numpy as np
import onnx_ir as ir

from enginesmith.common.graph.constants import add_constant, constant
from enginesmith.common.graph.passes.rewrite import Builder, Rewrite, dense_weights, select
from enginesmith.common.graph.passes.speed.align_channels import LANES

_ACTIVATIONS = ("Sigmoid", "Tanh")


@Rewrite
def merge_sibling_convs(model: ir.Model) -> Iterator[ir.Node]:
    families = collections.defaultdict(list)
    for node in select(model.graph, "Conv"):
        if key := _family(node):
            families[key].append(node)
    stacked = functools.cache(_stacked)  # Shared weights stay shared.
    for convs in families.values():
        if len(convs) > 1:
            _merge(convs, stacked)
            yield from convs


def _family(conv: ir.Node) -> tuple[object, ...] | None:
    weights, readers = dense_weights(conv), conv.successors()
    if not weights or not len(weights[0]) % LANES or len(readers) != 1:
        return None
    (activation,) = readers
    if activation.op_type not in _ACTIVATIONS or activation.graph is not conv.graph:
        return None
    if any(node.outputs[0].is_graph_output() for node in (conv, activation)):
        return None
    geometry = sorted((name, str(attribute.value)) for name, attribute in conv.attributes.items())
    return conv.inputs[0], activation.op_type, *geometry, *(weight.shape[1:] for weight in weights)


def _stacked(graph: ir.Graph, *parts: ir.Value) -> ir.Value:
    arrays = [np.asarray(constant(part)) for part in parts]
    return add_constant(graph, f"{parts[0].name}_merged", np.concatenate(arrays))


def _merge(convs: list[ir.Node], stacked: Callable[..., ir.Value]) -> None:
    first, activations = convs[0], [conv.successors()[0] for conv in convs]
    add, kinds = Builder(first, "merged_{op}"), zip(*(c.inputs[1:] for c in convs), strict=True)
    weights = [stacked(add.graph, *parts) for parts in kinds]
    sizes = add.constant("sizes", [len(dense_weights(conv)[0]) for conv in convs])
    wide = add(activations[0].op_type, add("Conv", first.inputs[0], *weights, **first.attributes))
    add.split(wide, sizes, 1, [activation.outputs[0] for activation in activations])
    add.graph.remove([*convs, *activations], safe=True)
