"""A GELU that is spelled out becomes one node, where the opset has it.

Each constant has to be the formula's own, to the last bit of a float32.
"""

import math
from collections.abc import Iterator

import numpy as np
import onnx_ir as ir

from enginesmith.common.graph.constants import constant
from enginesmith.common.graph.passes.rewrite import Rewrite

_OPSET = 20
_CUBIC, _SLOPE = 0.044715, math.sqrt(2 / math.pi)


@Rewrite
def fuse_gelu(model: ir.Model) -> Iterator[ir.Node]:
    for node in list(model.graph) if model.opset_imports[""] >= _OPSET else ():
        for x, curve in _halved_pairs(node.outputs[0]) if node.op_type == "Mul" else ():
            if form := _form(_with(curve, "Add", 1), x):
                fused = ir.node("Gelu", [x], {"approximate": form}, name=node.name)
                fused.metadata_props.update(node.metadata_props)
                ir.convenience.replace_nodes_and_values(
                    model.graph, node, [node], [fused], node.outputs, fused.outputs
                )
                yield fused
                break


def _form(curve: ir.Value | None, x: ir.Value) -> str | None:
    for (inner,) in _operands(curve, "Erf"):
        if x in (_with(inner, "Div", math.sqrt(2)), _with(inner, "Mul", math.sqrt(0.5))):
            return "none"
    for (inner,) in _operands(curve, "Tanh"):
        for linear, rest in _operands(_with(inner, "Mul", _SLOPE), "Add"):
            if linear is x and _is_cube(_with(rest, "Mul", _CUBIC), x):
                return "tanh"
    return None


def _is_cube(value: ir.Value | None, x: ir.Value) -> bool:
    products = _operands(value, "Mul")
    return _with(value, "Pow", 3) is x or any(
        first is x and (x, x) in _operands(second, "Mul") for first, second in products
    )


def _halved_pairs(value: ir.Value) -> Iterator[tuple[ir.Value, ir.Value]]:
    """Each (a, b) for which `value` is a * b * 0.5, however that is bracketed."""
    yield from _operands(_with(value, "Mul", 0.5), "Mul")  # type: ignore[misc]
    for first, second in _operands(value, "Mul"):
        if halved := _with(first, "Mul", 0.5):
            yield from ((halved, second), (second, halved))


def _with(value: ir.Value | None, operator: str, number: float) -> ir.Value | None:
    """The other operand, if `value` is the operator's result on one and this number."""
    for other, given in _operands(value, operator):
        array = constant(given)
        if array is not None and not array.ndim and array == np.float32(number):
            return other
    return None


def _operands(value: ir.Value | None, operator: str) -> list[tuple[ir.Value, ...]]:
    """In each order that gives the same result."""
    node = value.producer() if value else None
    if not node or node.domain or node.op_type != operator:
        return []
    given = tuple(filter(None, node.inputs))
    return [given, given[::-1]] if operator in ("Add", "Mul") else [given]
