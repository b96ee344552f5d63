"""An attention's query, key and value layers become one, whose heads are then split in three.

TensorRT joins the three products itself, but then adds each bias in a kernel of its own.
"""

import collections
import os
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from enginesmith.common.graph.constants import constant
from enginesmith.common.graph.modules import MODULE_KEY, module_path
from enginesmith.common.graph.passes.rewrite import Builder, Rewrite, select

_PARTS, _HEADS_AXIS = 3, 2  # Of (batch, tokens, heads, channels)


@dataclass(frozen=True)
class _Projection:
    nodes: tuple[ir.Node, ir.Node, ir.Node]  # MatMul, Add and Reshape
    weight: np.ndarray
    bias: np.ndarray
    head: int  # Its channels


@Rewrite
def pack_projections(model: ir.Model) -> Iterator[ir.Node]:
    siblings = collections.defaultdict(list)
    for node in select(model.graph, "MatMul"):
        if found := _projection(node):
            siblings[node.inputs[0], found.head].append(found)
    readers = collections.Counter(n.inputs[1] for n in model.graph if n.op_type == "MatMul")
    for parts in siblings.values():
        # A copy of a weight that other layers share would make the file larger.
        if len(parts) == _PARTS and all(readers[part.nodes[0].inputs[1]] == 1 for part in parts):
            _pack(parts)
            yield parts[0].nodes[0]


def _projection(product: ir.Node) -> _Projection | None:
    """Of (batch, tokens, channels), with a bias, whose channels are then cut into heads."""
    nodes = [product]
    for operator in ("Add", "Reshape", "Transpose"):
        (result, *others), readers = nodes[-1].outputs, nodes[-1].successors()
        if others or result.is_graph_output() or [n.op_type for n in readers] != [operator]:
            return None
        nodes += readers
    if any(n.domain or n.graph is not product.graph for n in nodes):
        return None
    weight = constant(product.inputs[1])
    bias = next((array for array in map(constant, nodes[1].inputs) if array is not None), None)
    if weight is None or bias is None or weight.ndim != 2 or bias.shape != weight.shape[1:]:
        return None
    before, after = (node.outputs[0].shape for node in nodes[1:3])
    if not before or not after or (len(before), len(after)) != (3, 4):
        return None
    if not isinstance(head := after[3], int) or not _keeps_rows(before, after, len(bias), head):
        return None
    return _Projection((product, nodes[1], nodes[2]), weight, bias, head)


def _keeps_rows(before: ir.Shape, after: ir.Shape, width: int, head: int) -> bool:
    """Two sides that are known to be the same leave no choice for the third."""
    same = [old == new and str(old) != "None" for old, new in zip(before[:2], after, strict=False)]
    return width % head == 0 and sum([*same, after[2] == width // head]) >= 2


def _pack(parts: list[_Projection]) -> None:
    add = Builder(first := parts[0].nodes[0], "packed_{op}")
    parent = os.path.commonpath([module_path(p.nodes[0]).replace(".", "/") for p in parts])
    add.metadata = {MODULE_KEY: parent.replace("/", ".")}
    weight = add.constant("packed_weight", np.concatenate([part.weight for part in parts], axis=1))
    bias = add.constant("packed_bias", np.concatenate([part.bias for part in parts]))
    counts = [len(part.bias) // part.head for part in parts]
    shape = add.constant("packed_shape", [0, 0, sum(counts), parts[0].head])
    heads = add("Reshape", add("Add", add("MatMul", first.inputs[0], weight), bias), shape)
    olds = [part.nodes[2].outputs[0] for part in parts]
    add.split(heads, add.constant("packed_heads", counts), _HEADS_AXIS, olds)
    add.graph.remove([node for part in parts for node in part.nodes], safe=True)
