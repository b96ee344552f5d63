"""Rewrites a graph for an older opset, or says which node prevents it.

The dynamo exporter cannot write an opset below 18. ONNX's own converter has no way back for Pad,
Resize or Split, and the exporter then keeps 18 without failing.
"""

import contextlib
from collections.abc import Callable

import numpy as np
import onnx
import onnx_ir as ir
from onnx_ir.passes import common

from enginesmith.common.base.errors import StageError
from enginesmith.common.graph.constants import add_constant, constant
from enginesmith.common.graph.modules import label
from enginesmith.common.graph.passes.module_labels import inherit_labels
from enginesmith.common.graph.passes.rewrite import Builder

DYNAMO_OPSET = 18


class _NoOlderFormError(Exception):
    pass


def lower_opset(model: ir.Model, opset: int) -> None:
    """Changes `model`, whose opset is `opset` or at most 18, to `opset`."""
    if model.opset_imports[""] == opset:
        return
    for node in list(model.graph.all_nodes()):
        try:
            if not node.domain:
                _lower(node, opset)
        except _NoOlderFormError as error:
            raise StageError(
                f"Opset {opset} was asked for, but the {label(node)} cannot be written in it: "
                f"{error}. Use --opset {DYNAMO_OPSET}."
            ) from error
    model.opset_imports[""] = opset
    for node in model.graph.all_nodes():
        node.version = None
    common.RemoveUnusedNodesPass()(model)
    inherit_labels(model)


def _lower(node: ir.Node, opset: int) -> None:
    if node.op_type == "LayerNormalization" and opset < 17:
        _spell_out_layer_norm(node)
        return
    try:
        older = onnx.defs.get_schema(node.op_type, opset)
    except onnx.defs.SchemaError:
        raise _NoOlderFormError("the operator is newer") from None
    newer = onnx.defs.get_schema(node.op_type, DYNAMO_OPSET)
    if older.since_version == newer.since_version:
        return
    if node.op_type.startswith("Reduce"):
        _axes_to_attribute(node)
    elif node.op_type in _ADAPTERS:
        _ADAPTERS[node.op_type](node, opset)
    for name, attribute in list(node.attributes.items()):
        if name not in older.attributes:
            if not _is_default(attribute, newer):
                raise _NoOlderFormError(f"its attribute {name!r} is newer")
            del node.attributes[name]
    if any(node.inputs[older.max_input :]):
        raise _NoOlderFormError("one of its inputs is newer")
    node.resize_inputs(min(len(node.inputs), older.max_input))


def _is_default(attribute: ir.Attr, schema: onnx.defs.OpSchema) -> bool:
    with contextlib.suppress(ValueError, KeyError):
        default = onnx.helper.get_attribute_value(schema.attributes[attribute.name].default_value)
        return attribute.value == (default.decode() if isinstance(default, bytes) else default)
    return False


def _axes_to_attribute(node: ir.Node) -> None:
    if len(node.inputs) > 1 and node.inputs[1] is not None:
        if (axes := constant(node.inputs[1])) is None:
            raise _NoOlderFormError("its axes are computed")
        if axes.size:
            node.attributes["axes"] = ir.AttrInt64s("axes", axes.reshape(-1).tolist())
            node.attributes.pop("noop_with_empty_axes", None)
        node.resize_inputs(1)


def _split(node: ir.Node, _opset: int) -> None:
    """Before 18 a Split without sizes has to come out even."""
    whole = node.inputs[0]
    if node.attributes.pop("num_outputs", None) is None or whole is None or whole.shape is None:
        return
    side, parts = whole.shape[node.attributes.get_int("axis", 0)], len(node.outputs)
    if isinstance(side, int) and side % parts and node.graph is not None:
        each = -(-side // parts)
        sizes = np.array([each] * (parts - 1) + [side - each * (parts - 1)], np.int64)
        node.resize_inputs(2)
        node.replace_input_with(1, add_constant(node.graph, f"{node.name}_sizes", sizes))


def _scatter(node: ir.Node, _opset: int) -> None:
    if node.attributes.get_string("reduction") in ("max", "min"):
        raise _NoOlderFormError("its reduction is newer")


def _reshape(node: ir.Node, opset: int) -> None:
    """`allowzero` matters only to a shape that holds a zero."""
    shape = constant(node.inputs[1])
    if opset < 14 and (shape is None or shape.all()):
        node.attributes.pop("allowzero", None)


def _spell_out_layer_norm(node: ir.Node) -> None:
    x, weight, bias = [*node.inputs, None][:3]
    add, axis = Builder(node, "{index}"), node.attributes.get_int("axis", -1)
    assert x is not None
    if any(value.uses() for value in node.outputs[1:]) or (axis >= 0 and x.shape is None):
        raise _NoOlderFormError("the operator is newer")
    axes = list(range(axis if axis < 0 else axis - len(x.shape or ()), 0))
    epsilon = add.constant("epsilon", np.float32(node.attributes.get_float("epsilon", 1e-5)))
    centred = add("Sub", x, add("ReduceMean", x, axes=axes))
    variance = add("ReduceMean", add("Mul", centred, centred), axes=axes)
    result = add("Mul", add("Div", centred, add("Sqrt", add("Add", variance, epsilon))), weight)
    add.replace(result if bias is None else add("Add", result, bias))


_ADAPTERS: dict[str, Callable[[ir.Node, int], None]] = {
    "Reshape": _reshape,
    "ScatterElements": _scatter,
    "ScatterND": _scatter,
    "Split": _split,
}
