"""Takes dynamic axes as `torch.onnx.export` and `torch.export` spell them."""

import re
from collections.abc import Mapping
from typing import Any

from enginesmith.common.base.errors import InputError
from enginesmith.common.export.recipe import Axis, Recipe
from enginesmith.common.graph.contract import Range

_LARGEST_BATCH = 8  # For a batch that is given no range
_EXAMPLE = "dynamic_axes={'x': {0: 'batch'}}"


def axes_of(recipe: Recipe, ranges: Mapping[str, Range]) -> dict[str, dict[int, Axis]]:
    """The recipe's axes, each with a range. `ranges` serve those that are only named."""
    if not isinstance(recipe.dynamic_axes, Mapping):
        raise InputError(f"The dynamic axes are a dict by input name, such as {_EXAMPLE}.")
    first, places = recipe.samples[0].inputs, []
    for name, given in recipe.dynamic_axes.items():
        if name not in first and (name in recipe.outputs or re.fullmatch(r"output(_\d+)*", name)):
            continue  # An output's axes follow from the inputs'.
        axes = _by_index(name, given)
        if name not in first or not all(-first[name].ndim <= i < first[name].ndim for i in axes):
            raise InputError(
                f"The dynamic axes {list(axes)} of {name!r} do not exist; the inputs are "
                + ", ".join(f"{key} {array.shape}" for key, array in first.items())
            )
        places += [(name, i % first[name].ndim, axis) for i, axis in axes.items() if axis]
    ranges = {
        a.name: (a.smallest, a.best, a.largest) for *_, a in places if isinstance(a, Axis)
    } | {**ranges}
    found: dict[str, dict[int, Axis]] = {}
    for name, index, axis in places:
        if not isinstance(axis, Axis):
            arrays = (sample.inputs.get(name, first[name]) for sample in recipe.samples)
            sizes = [array.shape[index] for array in arrays if index < array.ndim]
            axis = _ranged(axis, (name, index), sizes, ranges)
        found.setdefault(name, {})[index] = axis
    return found


def _by_index(name: str, given: Any) -> Mapping[int, Any]:
    if isinstance(given, list | tuple):
        given = {index: f"{name}_{index}" for index in given}
    if not isinstance(given, Mapping) or not all(isinstance(index, int) for index in given):
        raise InputError(f"The dynamic axes of {name!r} are {given!r}; write {_EXAMPLE}.")
    return given


def _ranged(axis: Any, place: tuple[str, int], sizes: list[int], ranges: dict[str, Range]) -> Axis:
    """From a name or a `torch.export.Dim`. The range is added to `ranges`, for other inputs."""
    name = axis if isinstance(axis, str) else getattr(axis, "__name__", None)
    if not isinstance(name, str):
        raise InputError(
            f"The axis {place[1]} of {place[0]!r} is {axis!r}. Give a name, a named "
            "torch.export.Dim or an enginesmith.Axis."
        )
    step = axis.fn(1) - axis.fn(0) if hasattr(axis, "fn") else 1  # As in 32 * Dim("rows")
    if name in ranges:
        return Axis(name, *ranges[name], step)
    if isinstance(largest := getattr(axis, "max", None), int):
        ranges[name] = axis.min if axis.min > 0 else axis.min + step, sizes[0], largest
    elif place[1] == 0:
        ranges[name] = 1, sizes[0], max(_LARGEST_BATCH, *sizes)
    elif min(sizes) < max(sizes):
        ranges[name] = min(sizes), sizes[0], max(sizes)
    else:
        raise InputError(
            f"The axis {name!r} of {place[0]!r} needs a range, since every size in it is verified. "
            f"Write enginesmith.Axis({name!r}, SMALLEST, {sizes[0]}, LARGEST), or give samples of "
            "the smallest and the largest size."
        )
    return Axis(name, *ranges[name], step)
