"""A recipe's samples: checked against each other, and the contract that they imply."""

import dataclasses
import itertools
from collections.abc import Iterable, Iterator, Mapping
from typing import TypeVar

import torch

from enginesmith.common.base.arrays import Sample, TensorSpec
from enginesmith.common.base.errors import InputError
from enginesmith.common.export.arguments import called_as, flattened
from enginesmith.common.export.axes import axes_of
from enginesmith.common.export.float_copy import in_float32
from enginesmith.common.export.recipe import Recipe
from enginesmith.common.graph.contract import Contract, Range
from enginesmith.common.inputs.samples import fitted, spooled
from enginesmith.common.runners.torch_wrapper import unwrapped

_Item = TypeVar("_Item")


def full_batches(items: Iterable[_Item], size: int) -> Iterator[list[_Item]]:
    """The last batch is filled up with the first items."""
    left = iter(items)
    batch = first = list(itertools.islice(left, size))
    while batch:
        yield [*batch, *itertools.islice(itertools.cycle(first), size - len(batch))]
        batch = list(itertools.islice(left, size))


def input_specs_of(recipe: Recipe) -> dict[str, TensorSpec]:
    """The inputs that the exported graph will have."""
    specs = {}
    for name, array in recipe.samples[0].inputs.items():
        axes = recipe.dynamic_axes.get(name, {})
        sides = (axes[i].name if i in axes else side for i, side in enumerate(array.shape))
        specs[name] = TensorSpec(array.dtype, tuple(sides))
    return specs


def checked(recipe: Recipe, ranges: Mapping[str, Range]) -> Recipe:
    """With a range for each axis, and samples that fit. `ranges` serve axes that have none."""
    if not recipe.samples:
        raise InputError(f"The recipe {recipe.name!r} has no samples, so nothing can be verified.")
    if wrong := [sample for sample in recipe.samples if not isinstance(sample, Sample)]:
        raise InputError(
            f"A recipe's samples are enginesmith.Sample, not {type(wrong[0]).__name__}. "
            "enginesmith.recipe_for takes plain tensors."
        )
    _require_exportable(recipe.module)
    module, samples = flattened(recipe.module, recipe.samples)
    if module is not recipe.module and recipe.reference is not None:
        recipe = dataclasses.replace(recipe, reference=called_as(module, recipe.reference))
    recipe = in_float32(dataclasses.replace(recipe, module=module, samples=samples))
    recipe = dataclasses.replace(recipe, dynamic_axes=axes_of(recipe, ranges))
    specs = input_specs_of(recipe)
    return dataclasses.replace(recipe, samples=spooled(fitted(s, specs) for s in recipe.samples))


def _require_exportable(module: object) -> None:
    if not isinstance(module, torch.nn.Module):
        raise InputError(f"The model must be a torch.nn.Module, not a {type(module).__name__}.")
    module = unwrapped(module)
    for name, weight in (*module.named_parameters(), *module.named_buffers()):
        if weight.is_meta:
            raise InputError(f"The weight {name} is on meta, and has no values. Load them first.")
        if weight.device.type != "cpu":
            raise InputError(f"The weight {name} is on {weight.device}. Call module.cpu() first.")


def contract_of(recipe: Recipe) -> Contract:
    """What the exported graph has to offer. Its outputs are known only once the module has run."""
    axes = [axis for some in recipe.dynamic_axes.values() for axis in some.values()]
    if wrong := [axis for axis in axes if axis.step < 1]:
        raise InputError(f"The step of the axis {wrong[0].name!r} is at least 1.")
    ranges = {axis.name: (axis.smallest, axis.best, axis.largest) for axis in axes}
    steps = {axis.name: axis.step for axis in axes if axis.step > 1}
    pixels = dict.fromkeys(recipe.samples[0].inputs, recipe.camera.pixels) if recipe.camera else {}
    return Contract(input_specs_of(recipe), steps=steps, pixels=pixels).with_ranges(ranges)
