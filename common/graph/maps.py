"""Carries map types, such as a scikit-learn classifier's chances, past onnx-ir, which has none."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

import onnx
import onnx_ir as ir

_KEY = "enginesmith.map_type"


def hide_maps(graph: onnx.GraphProto) -> None:
    """Moves each such type into its value's metadata."""
    for value in (*graph.input, *graph.output, *graph.value_info):
        if "map_type" in (value.type.WhichOneof("value"), _element(value.type)):
            value.metadata_props.add(key=_KEY, value=value.type.SerializeToString().hex())
            value.ClearField("type")


def is_map(value: ir.Value) -> bool:
    return _KEY in value.metadata_props


def restore_maps(model: ir.Model, path: Path) -> None:
    """In the file that `model` was just saved to."""
    if not any(is_map(value) for node in model.graph for value in node.outputs):
        return
    proto = onnx.load(path, format="protobuf", load_external_data=False)
    for value in (*proto.graph.output, *proto.graph.value_info):
        for entry in [entry for entry in value.metadata_props if entry.key == _KEY]:
            value.type.ParseFromString(bytes.fromhex(entry.value))
            value.metadata_props.remove(entry)
    path.write_bytes(proto.SerializeToString())


@contextlib.contextmanager
def no_maps_inferred(model: ir.Model) -> Iterator[None]:
    """Shape inference passes over an operator that it does not know."""
    nodes = [node for node in model.graph.all_nodes() if node.op_type == "ZipMap"]
    for node in nodes:
        node.op_type = "UnknownZipMap"
    try:
        yield
    finally:
        for node in nodes:
            node.op_type = "ZipMap"


def _element(kind: onnx.TypeProto) -> str | None:
    return kind.sequence_type.elem_type.WhichOneof("value")
