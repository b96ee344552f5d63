"""`winml export`'s JSON files, read strictly and merged with the flags."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any

from enginesmith.common.base.errors import InputError
from enginesmith.common.inputs.json_file import read_json_object

if TYPE_CHECKING:
    from enginesmith.common.vision.camera import Camera

DTYPES = ("bool", "float32", "int32", "int64", "uint8")
SIZES = (
    *("batch_size", "sequence_length", "decoder_sequence_length"),
    *("height", "width", "audio_sequence_length"),
)
MAX_SIZE = 2**22  # Four minutes of audio; no other axis comes near it.

_EXPORT_KEYS: dict[str, type] = {
    "batch_size": int,
    "clean_onnx": bool,
    "do_constant_folding": bool,
    "dynamic_axes": dict,
    "dynamo": bool,
    "enable_hierarchy_tags": bool,
    "export_params": bool,
    "hierarchy_tag_format": str,
    "input_tensors": list,
    "opset_version": int,
    "output_tensors": list,
}
_RENAMED = {"opset_version": "opset", "dynamo": "dynamo", "do_constant_folding": "fold_constants"}
_SPEC_KEYS: dict[str, type] = {"name": str, "shape": list, "dtype": str, "value_range": list}


@dataclass(frozen=True)
class InputSpec:
    """A change to a detected input, or a further one. A string in `shape` is a dynamic axis."""

    shape: tuple[int | str, ...] | None = None
    dtype: str | None = None
    value_range: tuple[float, float] | None = None  # Of the noise for an input with no processor


@dataclass(frozen=True)
class HfSettings:
    """Everything that shapes the graph."""

    model: str
    task: str | None = None
    trust_remote_code: bool = False
    opset: int = 17
    dynamo: bool = False
    fold_constants: bool = True
    tags: bool = True
    full_tags: bool = True
    torch_modules: tuple[str, ...] = ()
    with_report: bool = False
    sizes: Mapping[str, int] = field(default_factory=dict)
    inputs: Mapping[str, InputSpec] = field(default_factory=dict)
    outputs: tuple[str, ...] = ()
    dynamic_axes: Mapping[str, Mapping[int, str]] = field(default_factory=dict)
    dynamic_batch: bool = False
    dynamic_sequence: bool = False
    revision: str | None = None
    max_length: int | None = None  # Of a generation, with its prompt
    ranges: Mapping[str, tuple[int, int, int]] = field(default_factory=dict)  # From `--axis`
    camera: Camera | None = None


def settings_from_files(
    config: Path | None, export_config: Path | None, shape_config: Path | None, specs: Path | None
) -> dict[str, Any]:
    """The fields of `HfSettings` that the files set. `--export-config` beats `--config`."""
    fields: dict[str, Any] = {}
    if config:
        whole = _checked(read_json_object(config), {"loader": dict, "export": dict}, config)
        fields |= _checked(whole.get("loader", {}), {"task": str}, config)
        fields |= _export_fields(whole.get("export", {}), config)
    if export_config:
        fields |= _export_fields(read_json_object(export_config), export_config)
    if shape_config:
        sizes = _checked(read_json_object(shape_config), dict.fromkeys(SIZES, int), shape_config)
        fields["sizes"] = fields.get("sizes", {}) | _sizes(sizes, shape_config)
    if specs:
        inputs = dict(fields.get("inputs", {}))
        for name, given in read_json_object(specs).items():
            new, old = _input_spec(given, specs), inputs.get(name, InputSpec())
            inputs[name] = InputSpec(
                new.shape or old.shape, new.dtype or old.dtype, new.value_range or old.value_range
            )
        fields["inputs"] = inputs
    return fields


def _export_fields(content: Any, path: Path) -> dict[str, Any]:
    given = _checked(content, _EXPORT_KEYS, path)
    if not given.get("export_params", True):
        raise InputError(
            f"{path}: export_params is false, but a graph without its weights can be neither "
            "verified nor built into an engine. Remove the key."
        )
    fields = {ours: given[theirs] for theirs, ours in _RENAMED.items() if theirs in given}
    if given.keys() & {"enable_hierarchy_tags", "clean_onnx"}:
        fields["tags"] = given.get("enable_hierarchy_tags", True) and not given.get("clean_onnx")
    if (style := given.get("hierarchy_tag_format")) is not None:
        if style not in ("full", "module_only"):
            raise InputError(
                f"{path}: hierarchy_tag_format is 'full' or 'module_only', not {style!r}."
            )
        fields["full_tags"] = style == "full"
    if "batch_size" in given:
        fields["sizes"] = _sizes({"batch_size": given["batch_size"]}, path)
    if "input_tensors" in given:
        fields["inputs"] = {_name(t, path): _input_spec(t, path) for t in given["input_tensors"]}
    if "output_tensors" in given:
        entries = (_checked(entry, {"name": str}, path) for entry in given["output_tensors"])
        fields["outputs"] = tuple(_name(entry, path) for entry in entries)
    if "dynamic_axes" in given:
        fields["dynamic_axes"] = {n: _axes(a, n, path) for n, a in given["dynamic_axes"].items()}
    return fields


def _checked(content: Any, types: Mapping[str, type], path: Path) -> dict[str, Any]:
    """The object without its nulls, if it has only these keys and types."""
    if not isinstance(content, dict):
        raise InputError(f"{path}: an object is expected where {content!r} stands.")
    for key, value in content.items():
        if key not in types:
            raise InputError(f"{path}: unknown key {key!r}. The keys are {', '.join(types)}.")
        if value is not None and type(value) is not types[key]:
            raise InputError(f"{path}: {key} must be of type {types[key].__name__}, not {value!r}.")
    return {key: value for key, value in content.items() if value is not None}


def _sizes(sizes: dict[str, int], path: Path) -> dict[str, int]:
    for key, value in sizes.items():
        if not 0 < value <= MAX_SIZE:
            raise InputError(f"{path}: {key} is {value}; it must be from 1 to {MAX_SIZE:,}.")
    return sizes


def _name(entry: Any, path: Path) -> str:
    if not isinstance(entry, dict) or not isinstance(entry.get("name"), str) or not entry["name"]:
        raise InputError(f"{path}: the tensor {entry!r} needs a name.")
    return entry["name"]


def _input_spec(content: Any, path: Path) -> InputSpec:
    given = _checked(content, _SPEC_KEYS, path)
    shape, dtype, span = given.get("shape"), given.get("dtype"), given.get("value_range")
    if not all(
        (type(n) is int and 0 < n <= MAX_SIZE) or (type(n) is str and n) for n in shape or ()
    ):
        raise InputError(f"{path}: the shape {shape} must hold positive sizes or axis names.")
    if dtype is not None and dtype not in DTYPES:
        raise InputError(f"{path}: the dtype {dtype!r} is not one of {', '.join(DTYPES)}.")
    if span is not None and not (
        len(span) == 2 and all(type(n) in (int, float) for n in span) and span[0] < span[1]
    ):
        raise InputError(f"{path}: the value_range {span} must be [low, high].")
    return InputSpec(None if shape is None else tuple(shape), dtype, span and tuple(span))


def _axes(axes: Any, tensor: str, path: Path) -> dict[int, str]:
    if not isinstance(axes, dict) or not all(
        k.isdecimal() and v and type(v) is str for k, v in axes.items()
    ):
        raise InputError(f'{path}: the dynamic_axes of {tensor!r} must look like {{"0": "batch"}}.')
    return {int(index): name for index, name in axes.items()}
