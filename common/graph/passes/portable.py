"""Respells the nodes that some TensorRT from 10.3 on refuses or misreads. No result changes."""

from collections.abc import Iterator

import onnx_ir as ir

from enginesmith.common.graph.constants import add_constant, constant
from enginesmith.common.graph.files import every_node
from enginesmith.common.graph.passes.rewrite import Rewrite

# Each is its attribute's default. Before 10.9 any `reduction` is refused, and the parser takes
# "linear", which opset 20 has in place of "bilinear", to mean the nearest pixel.
UNSPOKEN = {"ScatterND": ("reduction", "none"), "GridSample": ("mode", "linear")}


@Rewrite
def portable(model: ir.Model) -> Iterator[ir.Node]:
    for node in every_node(model):
        if spells_default(node):
            del node.attributes[UNSPOKEN[node.op_type][0]]
            yield node
    for node in model.graph.all_nodes():
        if has_whole_exponent(node) and (exponent := constant(node.inputs[1])) is not None:
            base, name = node.inputs[0], f"{node.name}_exponent"
            if (
                base
                and base.dtype
                and ((same := exponent.astype(base.dtype.numpy())) == exponent).all()
            ):
                node.replace_input_with(1, add_constant(model.graph, name, same))
                yield node


def spells_default(node: ir.Node) -> bool:
    name, default = UNSPOKEN.get("" if node.domain else node.op_type, ("", ""))
    return name in node.attributes and node.attributes[name].value == default


def has_whole_exponent(node: ir.Node) -> bool:
    """Before 10.8 a float cannot be raised to an integer."""
    if node.domain or node.op_type != "Pow":
        return False
    base, exponent = (value.dtype if value else None for value in node.inputs)
    return bool(base and exponent and base.is_floating_point() and exponent.is_integer())
