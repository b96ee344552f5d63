"""Respells the nodes that some TensorRT from 10.3 on refuses or misreads. No result changes."""

from collections.abc import Iterator

import numpy as np
import onnx_ir as ir

from enginesmith.common.graph.constants import add_constant, constant
from enginesmith.common.graph.files import every_node, types_in
from enginesmith.common.graph.passes.move_byte_casts import cast_bytes_first, cast_bytes_last
from enginesmith.common.graph.passes.rewrite import Rewrite, become, is_op, select
from enginesmith.common.graph.passes.unnamed_axes import free_unnamed_axes

# Each is its attribute's default. Before 10.9 any `reduction` is refused, and the parser takes
# "linear", which opset 20 has in place of "bilinear", to mean the nearest pixel.
UNSPOKEN = {"ScatterND": ("reduction", "none"), "GridSample": ("mode", "linear")}


@Rewrite
def _respelled(model: ir.Model) -> Iterator[ir.Node]:
    for node in every_node(model):
        if spells_default(node):
            del node.attributes[UNSPOKEN[node.op_type][0]]
            yield node
    for node in filter(has_whole_exponent, model.graph.all_nodes()):
        base, exponent = node.inputs[0], constant(node.inputs[1])
        assert base and base.dtype
        same = None if exponent is None else exponent.astype(base.dtype.numpy())
        if same is not None and (same == exponent).all():
            node.replace_input_with(1, add_constant(model.graph, f"{node.name}_exponent", same))
            yield node


@Rewrite
def _compare_chances(model: ir.Model) -> Iterator[ir.Node]:
    """The builder stops on an attention of 16-bit products whose guard is IsNaN in FP32.

    A chance is NaN exactly when it is not at least 0, and that form is fused.
    """
    if not {ir.DataType.FLOAT16, ir.DataType.BFLOAT16} & types_in(model):
        return
    for node in select(model.graph.all_nodes(), "IsNaN"):
        chances, uses = node.inputs[0], list(node.outputs[0].uses())
        if not _is_wide_softmax(chances) or node.outputs[0].is_graph_output():
            continue
        if all(use.node.op_type == "Where" and use.idx == 0 for use in uses):
            zero = add_constant(model.graph, "no_chance", np.zeros((), "f"))
            become(node, "GreaterOrEqual", chances, zero)
            for where, _ in uses:
                condition, if_nan, otherwise = where.inputs
                become(where, "Where", condition, otherwise, if_nan)
            yield node


def _is_wide_softmax(value: ir.Value | None) -> bool:
    if value is None or value.dtype not in (None, ir.DataType.FLOAT):
        return False
    node = value.producer()
    if node and node.op_type in ("Cast", "Identity", "Reshape"):
        return _is_wide_softmax(node.inputs[0])
    return value.dtype is not None and node is not None and node.op_type == "Softmax"


buildable = ir.passes.Sequential(
    _compare_chances, cast_bytes_first, cast_bytes_last, free_unnamed_axes
)
portable = ir.passes.Sequential(_respelled, buildable)


def spells_default(node: ir.Node) -> bool:
    name, default = UNSPOKEN.get("" if node.domain else node.op_type, ("", ""))
    return name in node.attributes and node.attributes[name].value == default


def has_whole_exponent(node: ir.Node) -> bool:
    """Before 10.8 a float cannot be raised to an integer."""
    if not is_op(node, "Pow"):
        return False
    base, exponent = (value.dtype if value else None for value in node.inputs)
    return bool(base and exponent and base.is_floating_point() and exponent.is_integer())
