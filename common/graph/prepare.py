"""Brings any valid graph into the one form that running and planning rely on."""

import onnx_ir as ir
from onnx_ir.passes import common

from enginesmith.common.base.errors import InputError
from enginesmith.common.graph.maps import no_maps_inferred
from enginesmith.common.graph.passes.unnamed_axes import free_unnamed_axes

_FREE_INITIALIZERS = 4  # The first IR version in which a weight need not be an input.
_OPSET_FOR_CASTS = 17  # For a file that has only other domains' operators


def prepare(model: ir.Model) -> ir.Model:
    """Changes `model` so that it has no functions or Constant nodes, and is sorted and typed.

    Every node gets a name of its own, the same on each call, so that a plan can refer to it.
    """
    model.ir_version = max(model.ir_version, _FREE_INITIALIZERS)
    imports = model.opset_imports
    imports.setdefault("", imports.pop("ai.onnx", _OPSET_FOR_CASTS))
    steps = ir.passes.Sequential(
        common.InlinePass(),
        common.RemoveInitializersFromInputsPass(),
        common.LiftConstantsToInitializersPass(lift_all_constants=True, size_limit=0),
        common.TopologicalSortPass(),
        common.NameFixPass(),
        common.ShapeInferencePass(check_type=False, strict_mode=False, data_prop=False),
    )
    free_unnamed_axes(model)
    declared = [value.shape and value.shape.copy() for value in model.graph.outputs]
    try:
        with no_maps_inferred(model):
            steps(model)
    except ir.passes.PassError as error:
        raise InputError(f"The ONNX graph is malformed: {error.__cause__ or error}") from error
    # Inference would put numbers, or names of its own, in place of the file's dynamic axes.
    for value, shape in zip(model.graph.outputs, declared, strict=True):
        value.shape = shape or value.shape
    _name_nodes(model)
    for graph in model.graphs():
        for value in graph.initializers.values():
            if (tensor := value.const_value) is None:
                continue
            value.dtype, value.shape = tensor.dtype, ir.Shape(tensor.shape.numpy())
            if isinstance(tensor, ir.TensorProtoTensor) and tensor.dtype != ir.DataType.STRING:
                # Such a tensor copies its bytes each time it is read.
                value.const_value = ir.Tensor(tensor.numpy(), tensor.dtype, name=value.name)
    return model


def _name_nodes(model: ir.Model) -> None:
    """ONNX lets two subgraphs use one name; a plan needs to tell their nodes apart."""
    nodes = list(model.graph.all_nodes())
    taken = {node.name for node in nodes}
    seen = set()
    for node in nodes:
        if not node.name or node.name in seen:
            node.name = fresh_name(node.name or node.op_type, taken)
        seen.add(node.name)


def names_in(model: ir.Model) -> set[str | None]:
    """Those of every node and tensor."""
    names = {node.name for node in model.graph.all_nodes()}
    for graph in model.graphs():
        names |= {*graph.initializers, *(value.name for value in graph.inputs)}
        names |= {value.name for node in graph for value in node.outputs}
    return names


def fresh_name(wanted: str, taken: set[str | None]) -> str:
    """`wanted`, with a number if need be. It is added to `taken`."""
    name, number = wanted, 0
    while name in taken:
        number += 1
        name = f"{wanted}_{number}"
    taken.add(name)
    return name
