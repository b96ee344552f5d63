"""Rewrites a graph for a newer opset, in which its operators have more types."""

import onnx
import onnx_ir as ir

from enginesmith.common.base.errors import InputError
from enginesmith.common.graph.prepare import prepare

_LARGE = 1024  # Elements. The converter reads no such weight, and protobuf could not hold them all.
_IR_VERSION = 10  # It came with opset 21, and has every type up to that.


def raised(model: ir.Model, opset: int) -> ir.Model:
    """A prepared model of at least `opset`, from a prepared one. Names and metadata are kept."""
    if (own := model.opset_imports[""]) >= opset:
        return model
    light, weights = model.clone(), {}
    for name, value in list(light.graph.initializers.items()):
        if value.const_value is not None and value.const_value.size > _LARGE:
            weights[name], value.const_value = value.const_value, None
            light.graph.inputs.append(light.graph.initializers.pop(name))
    try:
        proto = onnx.version_converter.convert_version(ir.to_proto(light), opset)
    except (RuntimeError, onnx.version_converter.ConvertError) as error:
        cause = str(error).rpartition("failed: ")[2].strip()
        raise InputError(
            f"This format needs opset {opset}, and the graph cannot be raised to it from {own}: "
            f"{cause}. Export it at opset {opset}."
        ) from error
    result = ir.from_proto(proto)
    result.ir_version = max(model.ir_version, _IR_VERSION)
    for value in result.graph.inputs:
        if value.name in weights:
            value.const_value = weights[value.name]
            result.graph.register_initializer(value)
    for new, old in zip(result.graph.outputs, model.graph.outputs, strict=True):
        new.shape = old.shape
    labels = {node.name: node.metadata_props for node in model.graph.all_nodes()}
    for node in result.graph.all_nodes():
        node.metadata_props.update(labels.get(node.name, {}))
    return prepare(result)
