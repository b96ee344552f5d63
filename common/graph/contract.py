"""All that a file claims: its tensors' names, types and shapes, and each dynamic axis's range."""

import json
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import onnx_ir as ir

from enginesmith.common.base.arrays import Arrays, TensorSpec
from enginesmith.common.base.errors import InputError
from enginesmith.common.graph.files import input_specs, load_model, output_specs

Range = tuple[int, int, int]  # The smallest, the usual and the largest size

# Both are keys of a graph's metadata. The second has the ranges alone, and came first.
CONTRACT_KEY, AXES_KEY = "enginesmith.contract", "enginesmith.axes"
# The inputs and outputs that only go from one call to another, such as a cache
CARRIED_KEY = "enginesmith.carried"
_VERSION = 1
_HALVES = ("float16", "bfloat16")


@dataclass(frozen=True)
class Contract:
    inputs: Mapping[str, TensorSpec]
    outputs: Mapping[str, TensorSpec] = field(default_factory=dict)
    axes: Mapping[str, Range] = field(default_factory=dict)  # An axis that is not here has no end.
    steps: Mapping[str, int] = field(default_factory=dict)  # From an axis's smallest size; else 1
    # The least and the greatest value of an input that the 8-bit graph is good for
    values: Mapping[str, tuple[float, float]] = field(default_factory=dict)
    pixels: Mapping[str, str] = field(default_factory=dict)  # The format of a camera's frames

    @classmethod
    def of(cls, model: ir.Model) -> "Contract":
        """The graph's own declarations count, since another tool may have changed them."""
        declared = cls(input_specs(model), output_specs(model))
        axes = stored_axes(model.metadata_props)
        axes = {name: sizes for name, sizes in axes.items() if name in declared.places()}
        try:
            steps, values, pixels = _limits(
                json.loads(model.metadata_props.get(CONTRACT_KEY, "{}"))
            )
        except (AttributeError, TypeError, ValueError) as error:
            raise InputError(f"The graph's metadata {CONTRACT_KEY!r} is malformed.") from error
        steps = {name: step for name, step in steps.items() if name in axes}
        values = {name: ends for name, ends in values.items() if name in declared.inputs}
        pixels = {name: kind for name, kind in pixels.items() if name in declared.inputs}
        return replace(declared, axes=axes, steps=steps, values=values, pixels=pixels)

    @classmethod
    def from_stored(cls, content: Mapping[str, Any]) -> "Contract":
        def spec(entry: Mapping[str, Any]) -> TensorSpec:
            shape = entry["shape"]
            return TensorSpec(np.dtype(entry["type"]), None if shape is None else tuple(shape))

        try:
            taken, given = (
                {n: spec(e) for n, e in content[s].items()} for s in ("inputs", "outputs")
            )
            axes = {n: (a, b, c) for n, (a, b, c) in content["axes"].items()}
            return cls(taken, given, axes, *_limits(content))
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            raise InputError(f"The report's contract is malformed: {error!r}.") from error

    def with_ranges(self, axes: Mapping[str, Range]) -> "Contract":
        for name, (smallest, usual, largest) in axes.items():
            if name not in self.places():
                has = ", ".join(sorted(self.places())) or "none"
                raise InputError(f"--axis {name}: the graph has no such axis. Its axes: {has}.")
            if not 0 <= smallest <= usual <= largest:
                raise InputError(
                    f"The sizes of the axis {name!r} must rise from minimum to best to maximum; "
                    f"they are {smallest}, {usual}, {largest}."
                )
            step, origin = self.steps.get(name, 1), self.axes.get(name, axes[name])[0]
            if off := [size for size in axes[name] if (size - origin) % step]:
                raise InputError(
                    f"The axis {name!r} goes in steps of {step} from {origin}, so it cannot be "
                    f"{off[0]}."
                )
        return replace(self, axes={**self.axes, **axes})

    def sizes_of(self, axis: str) -> range:
        smallest, _, largest = self.axes[axis]
        return range(smallest, largest + 1, self.steps.get(axis, 1))

    def admits(self, sizes: Mapping[str, int]) -> bool:
        return all(size in self.sizes_of(axis) for axis, size in sizes.items() if axis in self.axes)

    def spelled(self, axis: str) -> str:
        sizes = self.sizes_of(axis)
        steps = f" in steps of {sizes.step}" if sizes.step > 1 else ""
        return f"{sizes.start} to {sizes.stop - 1}{steps}"

    def with_limits_of(self, other: "Contract") -> "Contract":
        """These tensors, with the other's ranges of sizes and of values, and its pixel formats."""
        return replace(other, inputs=self.inputs, outputs=self.outputs)

    def places(self) -> dict[str, list[tuple[str, int]]]:
        """Each dynamic axis, to the inputs and the indices that have it."""
        found: dict[str, list[tuple[str, int]]] = {}
        for name, spec in self.inputs.items():
            for index, side in enumerate(spec.shape or ()):
                if not isinstance(side, int):
                    found.setdefault(side or f"{name}[{index}]", []).append((name, index))
        return found

    def sums(self) -> dict[str, list[str]]:
        """An axis that is named `a + b`, after two others, is always their sum."""
        axes = self.places()
        named = {axis: axis.split(" + ") for axis in axes if " + " in axis}
        return {axis: parts for axis, parts in named.items() if axes.keys() >= set(parts)}

    def in_fp16(self, names: Collection[str]) -> "Contract":
        taken, given = (
            {n: replace(s, dtype=np.dtype(np.float16)) if n in names else s for n, s in of.items()}
            for of in (self.inputs, self.outputs)
        )
        return replace(self, inputs=taken, outputs=given)

    def sizes_in(self, inputs: Mapping[str, Any]) -> dict[str, int]:
        return {axis: inputs[at[0][0]].shape[at[0][1]] for axis, at in self.places().items()}

    def stored(self) -> dict[str, Any]:
        """The form in a graph's metadata and in a report."""
        sides = {
            side: {n: {"type": str(s.dtype), "shape": s.shape} for n, s in specs.items()}
            for side, specs in (("inputs", self.inputs), ("outputs", self.outputs))
        }
        content = {"format": CONTRACT_KEY, "version": _VERSION, **sides, "axes": dict(self.axes)}
        content |= {"steps": dict(self.steps)} if self.steps else {}
        content |= {"values": dict(self.values)} if self.values else {}
        content |= {"pixels": dict(self.pixels)} if self.pixels else {}
        return json.loads(json.dumps(content))

    def write_into(self, model: ir.Model) -> None:
        model.metadata_props[CONTRACT_KEY] = json.dumps(self.stored())
        if self.axes:
            model.metadata_props[AXES_KEY] = json.dumps(dict(self.axes))

    def broken_by(self, other: "Contract", may_round: bool = False) -> str | None:
        """How `other` offers less. With `may_round`, it may have 16-bit floats for float32."""
        if (names := sorted(other.inputs)) != sorted(self.inputs):
            return f"its inputs are {names}, and the reference's are {sorted(self.inputs)}"
        for name, wanted in self.inputs.items():
            found = other.inputs[name]
            if not _same_type(wanted, found, may_round) or not wanted.is_within(found):
                return f"its input {name!r} takes {found}, and the reference takes {wanted}"
            if (ours := self.pixels.get(name)) and (theirs := other.pixels.get(name, ours)) != ours:
                return f"its input {name!r} takes {theirs} frames, and the reference {ours}"
        for name, wanted in self.outputs.items():
            if name not in other.outputs:
                return f"output {name!r} is missing"
            if not _same_type(wanted, given := other.outputs[name], may_round):
                return f"its output {name!r} is {given.dtype}, and the reference's {wanted.dtype}"
        for axis, (smallest, _, largest) in self.axes.items():
            low, _, high = other.axes.get(axis, self.axes[axis])
            if low > smallest or high < largest:
                return f"its {axis} goes from {low} to {high}, not from {smallest} to {largest}"
            if self.steps.get(axis, 1) % (step := other.steps.get(axis, 1)):
                return (
                    f"its {axis} goes in steps of {step}, and the reference's {self.spelled(axis)}"
                )
        return None

    def misstated(self, outputs: Arrays) -> set[str]:
        """The outputs whose declared shape is not the one that they have."""
        declared = self.outputs.keys() & outputs.keys()
        return {name for name in declared if not self.outputs[name].admits(outputs[name].shape)}


def adopted(source: Path, wanted: Contract, may_be_fp16: Collection[str] = ()) -> ir.Model:
    """The user's graph, if it has the `wanted` inputs, with the ranges that it will be tried on."""
    model = load_model(source)
    found = input_specs(model)
    halves = {name for name, spec in found.items() if spec.dtype == np.float16} & {*may_be_fp16}
    if found != wanted.in_fp16(halves).inputs:
        has, needs = (", ".join(f"{n} {s}" for n, s in x.items()) for x in (found, wanted.inputs))
        raise InputError(f"{source} takes {has}, and this model takes {needs}.")
    Contract.of(model).with_limits_of(wanted).write_into(model)
    return model


def carried_in(model: ir.Model) -> list[str]:
    return model.metadata_props.get(CARRIED_KEY, "").splitlines()


def stored_axes(metadata: Mapping[str, str]) -> dict[str, Range]:
    try:
        stored = json.loads(metadata.get(AXES_KEY, "{}"))
        return {name: (int(a), int(b), int(c)) for name, (a, b, c) in stored.items()}
    except (AttributeError, TypeError, ValueError) as error:
        raise InputError(f"The graph's metadata {AXES_KEY!r} is malformed: {error}.") from error


def _limits(
    stored: Mapping[str, Any],
) -> tuple[dict[str, int], dict[str, tuple[float, float]], dict[str, str]]:
    steps = {axis: max(int(step), 1) for axis, step in stored.get("steps", {}).items()}
    values = {n: (float(a), float(b)) for n, (a, b) in stored.get("values", {}).items()}
    return steps, values, {name: str(kind) for name, kind in stored.get("pixels", {}).items()}


def _same_type(wanted: TensorSpec, found: TensorSpec, may_round: bool) -> bool:
    rounded = may_round and wanted.dtype == np.float32 and found.dtype.name in _HALVES
    return rounded or wanted.dtype == found.dtype
