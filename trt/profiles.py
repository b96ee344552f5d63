"""The ranges of an engine's dynamic axes."""

import itertools
import shlex
from collections.abc import Mapping, Sequence
from typing import Any

from enginesmith.common.base.arrays import Sample, TensorSpec
from enginesmith.common.base.errors import InputError
from enginesmith.common.graph.contract import Contract, Range, stored_axes
from enginesmith.common.inputs.samples import reshaped
from enginesmith.trt.options import EngineOptions, Profile, Shape

_NONE: dict[str, Any] = {}


def resolve_profiles(
    inputs: Mapping[str, TensorSpec], metadata: Mapping[str, str], options: EngineOptions
) -> list[Profile]:
    """Profiles that cover every dynamic input; none for a static graph.

    Whole shapes come first, then the profile's `--axis`, the common one, and the file's ranges.
    """
    names = Contract(inputs).places().keys()
    if unknown := {axis for axes in (options.axes, *options.profile_axes) for axis in axes} - names:
        has = ", ".join(sorted(names)) or "none"
        raise InputError(f"--axis {min(unknown)}: the graph has no such axis. Its axes: {has}.")
    # A range that only one profile gives also serves those that would otherwise have none.
    shared = {axis: sizes for axes in options.profile_axes[::-1] for axis, sizes in axes.items()}
    shared |= stored_axes(metadata) | dict(options.axes)
    dynamic = [n for n, s in inputs.items() if s.shape is None or not _is_static(s.shape)]
    profiles: list[Profile] = []
    each = itertools.zip_longest(options.profiles or [{}], options.profile_axes, fillvalue=_NONE)
    for given, own in each:
        axes = {**shared, **own}
        if unknown := given.keys() - inputs.keys():
            raise InputError(
                f"Shapes are given for {min(unknown)!r}, and the inputs are {', '.join(inputs)}."
            )
        profile = {
            name: _from_axes(name, inputs[name], axes) for name in dynamic if name not in given
        }
        for name, shapes in (profile | dict(given)).items():
            if not _are_values(inputs[name], shapes):
                _require_fit(name, inputs[name], shapes)
        profiles.append({name: given.get(name) or profile[name] for name in dynamic})
    return profiles if dynamic else []


def with_values(
    profiles: Sequence[Profile], inputs: Mapping[str, TensorSpec], options: EngineOptions
) -> list[Profile]:
    """For the builder. As in trtexec, the shapes of an input that holds sizes are its values."""
    values = [
        {name: ends for name, ends in given.items() if _are_values(inputs[name], ends)}
        for given in options.profiles
    ]
    each = itertools.zip_longest(profiles, values if any(values) else (), fillvalue=_NONE)
    return [{**shapes, **own} for shapes, own in each]


def _are_values(spec: TensorSpec, ends: tuple[Shape, Shape, Shape]) -> bool:
    is_list = spec.shape is not None and len(spec.shape) <= 1 and _is_static(spec.shape)
    fits = is_list and len(ends[1]) == (*(spec.shape or ()), 1)[0] and _within(ends[1], *ends[::2])
    return fits and spec.dtype.kind == "i"


def ranges_of(contract: Contract, profiles: Sequence[Profile]) -> dict[str, Range]:
    """Each axis from the smallest to the largest size that any of the profiles gives it."""
    ranges = {}
    for axis, places in contract.places().items():
        sizes = [[end[i] for end in p[name]] for p in profiles for name, i in places if name in p]
        if sizes:
            ranges[axis] = min(s[0] for s in sizes), sizes[0][1], max(s[2] for s in sizes)
    return ranges


def profile_for(profiles: Sequence[Profile], shapes: Mapping[str, Shape]) -> int:
    """The first profile that admits these input shapes."""
    for index, profile in enumerate(profiles):
        if all(_within(shapes[name], low, high) for name, (low, _, high) in profile.items()):
            return index
    if not profiles:
        return 0
    ranges = "; ".join(
        ", ".join(f"{name} {spelled(low)} to {spelled(high)}" for name, (low, _, high) in p.items())
        for p in profiles
    )
    found = ", ".join(f"{name} {spelled(shape)}" for name, shape in shapes.items())
    raise InputError(
        f"The engine takes {ranges}; the input is {found}. Build it with wider ranges."
    )


def at_the_ends(sample: Sample, profiles: Sequence[Profile]) -> list[Sample]:
    """The sample at the smallest, the usual and the largest shapes of each profile."""
    ends = [{name: shapes[end] for name, shapes in p.items()} for p in profiles for end in range(3)]
    return [reshaped(sample, end) for index, end in enumerate(ends) if end not in ends[:index]]


def spelled(shape: Shape) -> str:
    return "x".join(map(str, shape)) or "scalar"


def _within(shape: Shape, low: Shape, high: Shape) -> bool:
    return len(shape) == len(low) == len(high) and all(
        a <= side <= b for side, a, b in zip(shape, low, high, strict=True)
    )


def _is_static(shape: Sequence[int | str | None]) -> bool:
    return all(isinstance(side, int) for side in shape)


def _from_axes(
    name: str, spec: TensorSpec, axes: Mapping[str, tuple[int, int, int]]
) -> tuple[Shape, Shape, Shape]:
    sides = [f"{name}[{i}]" if side is None else side for i, side in enumerate(spec.shape or ())]
    open_axes = dict.fromkeys(s for s in sides if isinstance(s, str) and s not in axes)
    if spec.shape is None or open_axes:
        flags = [f"--axis {shlex.quote(f'{axis}=MIN:BEST:MAX')}" for axis in open_axes]
        by_axis = f"{' '.join(flags)}, or " if flags else ""
        raise InputError(
            f"The input {name!r}, {spec}, has a dynamic axis with no range. Give {by_axis}"
            f"--min-shapes, --opt-shapes and --max-shapes, each as {name}:1x3x224x224."
        )
    low, best, high = (
        tuple(side if isinstance(side, int) else axes[side][end] for side in sides)
        for end in range(3)
    )
    return low, best, high


def _require_fit(name: str, spec: TensorSpec, shapes: tuple[Shape, Shape, Shape]) -> None:
    low, best, high = shapes
    for shape in shapes:
        if not spec.admits(shape):
            raise InputError(f"The shape {spelled(shape)} does not fit the input {name!r}, {spec}.")
    if not _within(best, low, high):
        raise InputError(
            f"The shapes of {name!r} must rise from minimum to best to maximum; they are "
            f"{', '.join(map(spelled, shapes))}."
        )
