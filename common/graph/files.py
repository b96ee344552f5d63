"""Reads and writes ONNX files."""

from collections.abc import Mapping
from pathlib import Path

import onnx
import onnx_ir as ir

from enginesmith.common.base.arrays import TensorSpec
from enginesmith.common.base.errors import InputError
from enginesmith.common.base.limits import MAX_NESTING

# Protobuf refuses 2 GiB; the rest is room for the graph itself.
LARGEST_SINGLE_FILE = 2**31 - 2**26


def load_model(path: Path) -> ir.Model:
    """The model in `path`. External weights are checked, and mapped only when used."""
    try:
        proto = onnx.load(path, format="protobuf", load_external_data=False)
        if not proto.graph.output or not proto.opset_import:
            raise ValueError("it has no graph")
        model = ir.from_proto(proto)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    except Exception as error:  # protobuf and onnx-ir each have errors of their own
        with path.open("rb") as file:
            pointer = file.read(24) == b"version https://git-lfs."
        cause = "it is a Git LFS pointer; run `git lfs pull`" if pointer else error
        raise InputError(f"{path} is not an ONNX file, or is truncated: {cause}.") from error
    if _nesting(model.graph) > MAX_NESTING:
        raise InputError(f"{path} nests subgraphs more than {MAX_NESTING} deep.")
    for tensor in external_tensors(model):
        _attach(tensor, path)
    return model


def save_model(model: ir.Model, path: Path) -> list[Path]:
    """Writes `path`, with its weights in `path.data` if they are too large. Returns the files."""
    if weight_bytes(model) <= LARGEST_SINGLE_FILE:
        ir.save(ir.external_data.load_to_model(model.clone()), path, format="protobuf")
        return [path]
    data = path.with_name(path.name + ".data")
    ir.save(model, path, format="protobuf", external_data=data.name, size_threshold_bytes=1024)
    return [data, path]


def weight_bytes(model: ir.Model) -> int:
    weights = (v.const_value for graph in model.graphs() for v in graph.initializers.values())
    return sum(tensor.nbytes for tensor in weights if tensor is not None)


def input_specs(model: ir.Model) -> dict[str, TensorSpec]:
    """The inputs that a caller must feed."""
    specs = {}
    for value in model.graph.inputs:
        if value.is_initializer():
            continue
        if not isinstance(value.type, ir.TensorType):
            raise InputError(
                f"The input {value.name!r} is a {value.type}; only tensors can be fed."
            )
        shape = None if value.shape is None else tuple(map(_side, value.shape))
        specs[str(value.name)] = TensorSpec(value.type.dtype.numpy(), shape)
    return specs


def external_tensors(model: ir.Model) -> list[ir.ExternalTensor]:
    tensors = [v.const_value for graph in model.graphs() for v in graph.initializers.values()]
    for body in (model.graph, *(function.graph for function in model.functions.values())):
        tensors += [a.value for node in body.all_nodes() for a in node.attributes.values()]
    return [tensor for tensor in tensors if isinstance(tensor, ir.ExternalTensor)]


def _side(side: int | ir.SymbolicDim) -> int | str | None:
    if isinstance(side, int):
        return side if side >= 0 else None  # Some exporters write -1 for "any".
    return side.value


def _attach(tensor: ir.ExternalTensor, path: Path) -> None:
    location = Path(tensor.location)
    subject = f"{path} keeps {tensor.name!r} in the external data file {str(location)!r}"
    # A model that is itself a link, as in the hub's cache or a Bazel sandbox, has linked data too.
    folders = {path.parent.resolve(), path.resolve().parent}
    data = (path.parent / location).resolve()
    inside = next((folder for folder in folders if data.is_relative_to(folder)), None)
    if location.is_absolute() or ".." in location.parts or inside is None:
        raise InputError(f"{subject}, which is outside the model's folder and is not read.")
    if not data.is_file():
        raise InputError(f"{subject}, which is missing. Copy it beside the model.")
    if data.stat().st_size < (tensor.offset or 0) + tensor.nbytes:
        raise InputError(f"{subject}, which is truncated. Copy it again.")
    tensor.base_dir = inside


def _nesting(graph: ir.Graph) -> int:
    bodies = (body for node in graph for body in subgraphs(node))
    return max((1 + _nesting(body) for body in bodies), default=0)


def subgraphs(node: ir.Node) -> list[ir.Graph]:
    return [a.as_graph() for a in node.attributes.values() if a.type == ir.AttributeType.GRAPH]


def copy_graph(source: Path, target: Path, wanted: Mapping[str, TensorSpec]) -> None:
    model = load_model(source)
    if (found := input_specs(model)) != wanted:
        has, needs = (", ".join(f"{n} {s}" for n, s in specs.items()) for specs in (found, wanted))
        raise InputError(f"{source} takes {has}, and this model takes {needs}.")
    save_model(model, target)
