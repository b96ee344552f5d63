"""Reads TensorRT's list of an engine's layers, each of which is a kernel."""

import json
import math
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

# Each format's bytes, and its names in TensorRT 10, 11 and RTX. The first to match counts.
_FORMATS = {
    "bf16": (2, "bfloat16|bf16"),
    "fp16": (2, "half|fp16"),
    "fp8": (1, "fp8"),
    "fp32": (4, "float|fp32"),
    "uint8": (1, "uint8"),
    "int8": (1, "int8"),
    "int32": (4, "int32"),
    "int64": (8, "int64"),
    "bool": (1, "bool"),
}
_NO_KERNELS = {"signal", "wait", "noop", "constant", "shape_call"}
_LOGGED = re.compile(
    r"Name: (.*?), LayerType: (\w+), Inputs: (.*?)(?:Constants: (.*?))?Outputs: (.*?)"
    r"(?:Metadata: (.*))?$",
    re.MULTILINE,
)
_LOGGED_TENSOR = re.compile(r"Dimensions: \[([-\d,]*)\].*?Datatype: (\w+)")
_NODE = re.compile(r"\[ONNX Layer: (.*?)\](?=[\x1e\x1f\s]*(?:\[|$))")


@dataclass(frozen=True)
class Tensor:
    shape: Sequence[int]  # A side is negative if it is known only while the engine runs.
    format: str  # Empty if it is none that we know

    @property
    def bytes(self) -> int | None:
        is_known = self.format and min(self.shape, default=0) >= 0
        return math.prod(self.shape) * _FORMATS[self.format][0] if is_known else None


@dataclass(frozen=True)
class Layer:
    name: str
    kind: str
    read: Sequence[Tensor]
    weights: Sequence[Tensor]
    written: Sequence[Tensor]
    nodes: Sequence[str]  # Those of the graph that went into it


def layers_file(engine: Path) -> Path:
    """Where a build with full TensorRT leaves its inspector's JSON, until that is read."""
    return engine.with_name(f"{engine.name}.layers.json")


def from_log(log: str) -> list[Layer]:
    """TensorRT-RTX's builder logs them with no GPU, for one profile after another."""

    def tensors(text: str) -> list[Tensor]:
        found = _LOGGED_TENSOR.findall(text)
        return [_tensor(filter(None, sides.split(",")), kind) for sides, kind in found]

    first = "".join(re.split(r"^.*Layers:$", log, flags=re.MULTILINE)[1:2])
    first = re.sub(r"\n +(?=\[ONNX)", "", first)  # Polygraphy breaks lines at TensorRT's separator.
    return _kernels(
        Layer(name, kind, tensors(read), tensors(weights), tensors(written), _NODE.findall(nodes))
        for name, kind, read, weights, written, nodes in _LOGGED.findall(first)
    )


def from_inspector(text: str) -> list[Layer]:
    """From its JSON. An engine that was built without details has only names, and gives none."""

    def tensors(layer: Mapping[str, Any], key: str) -> list[Tensor]:
        given = layer.get(key, ())
        kinds = (each.get("Datatype") or each.get("Format/Datatype", "") for each in given)
        return [_tensor(each["Dimensions"], kind) for each, kind in zip(given, kinds, strict=True)]

    try:
        return _kernels(
            Layer(
                layer["Name"],
                layer["LayerType"],
                tensors(layer, "Inputs"),
                tensors(layer, "Constants"),
                tensors(layer, "Outputs"),
                _NODE.findall(layer.get("Metadata", "")) or layer["Name"].split(" + "),
            )
            for layer in json.loads(text)["Layers"]
        )
    except (KeyError, TypeError, ValueError):
        return []


def _kernels(layers: Iterable[Layer]) -> list[Layer]:
    """An inspector lists each layer again for every later profile."""
    found = (layer for layer in layers if layer.kind.lower() not in _NO_KERNELS)
    return [layer for layer in found if not re.search(r" \[profile [1-9]\d*\]$", layer.name)]


def _tensor(sides: Iterable[int | str], kind: str) -> Tensor:
    matching = (name for name, (_, said) in _FORMATS.items() if re.search(said, kind, re.I))
    return Tensor(list(map(int, sides)), next(matching, ""))
