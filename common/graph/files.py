"""Reads and writes ONNX files."""

import hashlib
import os
import resource
from pathlib import Path

import onnx
import onnx_ir as ir

from enginesmith.common.base.arrays import TensorSpec
from enginesmith.common.base.digests import origin_of
from enginesmith.common.base.errors import InputError
from enginesmith.common.base.limits import MAX_NESTING
from enginesmith.common.graph.maps import hide_maps, is_map, restore_maps

# Protobuf refuses 2 GiB; the rest is room for the graph itself.
LARGEST_SINGLE_FILE = 2**31 - 2**26
_ANY_SIZE = ("", "?", "*", "-1", "None")  # Some exporters name every dynamic axis so.
_HOLDS_MORE = (ir.AttributeType.GRAPH, ir.AttributeType.TENSOR)


def load_model(path: Path) -> ir.Model:
    """The model in `path`. External weights are checked, and mapped only when used."""
    try:
        proto = onnx.load(path, format="protobuf", load_external_data=False)
        if not proto.graph.output or not proto.opset_import:
            raise ValueError("it has no graph")
        hide_maps(proto.graph)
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
    if external := external_tensors(model):
        # onnx-ir holds a file open for each weight that is read, and a shell allows only 1,024.
        _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    for tensor in external:
        _attach(tensor, path)
    return model


def save_model(model: ir.Model, path: Path) -> list[Path]:
    """Writes `path`, with its weights in `path.data` if they are too large. Returns the files."""
    files = [path]
    if weight_bytes(model) <= LARGEST_SINGLE_FILE:
        ir.save(in_memory(model), path, format="protobuf")
    else:
        files.insert(0, data := path.with_name(path.name + ".data"))
        copy = _mapped_anew(model)
        ir.save(copy, path, format="protobuf", external_data=data.name, size_threshold_bytes=1024)
    restore_maps(model, path)
    return files


def in_memory(model: ir.Model) -> ir.Model:
    """A copy that has no external weights."""
    return ir.external_data.load_to_model(_mapped_anew(model))


def _mapped_anew(model: ir.Model) -> ir.Model:
    """onnx-ir unmaps each weight that it has read, and fails if anybody still has a view of it."""
    copy = model.clone()
    for value in (value for graph in copy.graphs() for value in graph.initializers.values()):
        if isinstance(old := value.const_value, ir.ExternalTensor):
            place = old.location, old.offset, old.length, old.dtype
            value.const_value = ir.ExternalTensor(
                *place, shape=old.shape, name=str(old.name), base_dir=old.base_dir
            )
    return copy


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
            kind = "map" if is_map(value) else value.type
            raise InputError(f"The input {value.name!r} is a {kind}; only tensors can be fed.")
        specs[str(value.name)] = _spec(value)
    return specs


def output_specs(model: ir.Model) -> dict[str, TensorSpec]:
    """The outputs that are tensors."""
    return {str(v.name): _spec(v) for v in model.graph.outputs if isinstance(v.type, ir.TensorType)}


def types_in(model: ir.Model) -> set[ir.DataType]:
    """Those of every input, weight and constant, and those that any node casts to."""
    found = {tensor.dtype for tensor in _tensors(model)}
    found |= {value.dtype for value in model.graph.inputs if value.dtype}
    casts = (node.attributes.get("to") for node in every_node(model) if node.op_type == "Cast")
    return found | {ir.DataType(to.value) for to in casts if to and isinstance(to.value, int)}


def origin_of_graph(path: Path, model: ir.Model | None = None) -> str:
    """As `origin_of`, with the files that hold its weights."""
    return "; ".join(map(origin_of, files_of(path, model)))


def files_of(path: Path, model: ir.Model | None = None) -> list[Path]:
    """The graph's own file, and those that hold its weights. Its `model` saves reading it."""
    tensors = external_tensors(model or load_model(path))
    return [path, *sorted({Path(tensor.path) for tensor in tensors})]


def content_digest(model: ir.Model) -> str:
    """Of the nodes and the weights, wherever those are stored, and not of the metadata."""
    digest = hashlib.sha256(repr((input_specs(model), list(output_specs(model)))).encode())
    for node in every_node(model):
        wiring = [[value and value.name for value in side] for side in (node.inputs, node.outputs)]
        plain = (a for a in node.attributes.values() if a.type not in _HOLDS_MORE)
        digest.update(repr((node.op_identifier(), wiring, sorted(map(repr, plain)))).encode())
    for tensor in _tensors(model):
        digest.update(repr((tensor.dtype, tensor.shape)).encode())
        is_text = tensor.dtype == ir.DataType.STRING
        digest.update(repr(tensor.numpy().tolist()).encode() if is_text else tensor.tobytes())
    return digest.hexdigest()


def external_tensors(model: ir.Model) -> list[ir.ExternalTensor]:
    return [tensor for tensor in _tensors(model) if isinstance(tensor, ir.ExternalTensor)]


def every_node(model: ir.Model) -> list[ir.Node]:
    """Those in subgraphs and in local functions too."""
    bodies = (model.graph, *(function.graph for function in model.functions.values()))
    return [node for body in bodies for node in body.all_nodes()]


def _tensors(model: ir.Model) -> list[ir.TensorProtocol]:
    tensors = [v.const_value for graph in model.graphs() for v in graph.initializers.values()]
    attributes = (attribute for node in every_node(model) for attribute in node.attributes.values())
    tensors += [a.value for a in attributes if a.type == ir.AttributeType.TENSOR]
    return [tensor for tensor in tensors if tensor is not None]


def _spec(value: ir.Value) -> TensorSpec:
    assert value.dtype is not None
    shape = None if value.shape is None else tuple(map(side_of, value.shape))
    return TensorSpec(value.dtype.numpy(), shape)


def side_of(side: int | ir.SymbolicDim) -> int | str | None:
    if isinstance(side, int):
        return side if side >= 0 else None
    return None if side.value in _ANY_SIZE else side.value


def _attach(tensor: ir.ExternalTensor, path: Path) -> None:
    location = Path(tensor.location)
    subject = f"{path} keeps {tensor.name!r} in the external data file {str(location)!r}"
    # A model that is itself a link, as in the hub's cache or a Bazel sandbox, has linked data too.
    folders = {path.parent.resolve(), path.resolve().parent}
    data = Path(os.path.realpath(path.parent / location))
    inside = next((folder for folder in folders if data.is_relative_to(folder)), None)
    if location.is_absolute() or ".." in location.parts or inside is None:
        raise InputError(f"{subject}, which is outside the model's folder and is not read.")
    if not data.is_file():
        raise InputError(f"{subject}, which is missing. Copy it beside the model.")
    if data.stat().st_size < (tensor.offset or 0) + tensor.nbytes:
        raise InputError(f"{subject}, which is truncated. Copy it again.")
    if data.stat().st_nlink > 1:
        raise InputError(f"{subject}, which is a hard link, and ONNX reads none. Make it a copy.")
    tensor.base_dir = inside


def _nesting(graph: ir.Graph) -> int:
    bodies = (body for node in graph for body in subgraphs(node))
    return max((1 + _nesting(body) for body in bodies), default=0)


def subgraphs(node: ir.Node) -> list[ir.Graph]:
    return [a.as_graph() for a in node.attributes.values() if a.type == ir.AttributeType.GRAPH]
