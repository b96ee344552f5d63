"""A recipe's samples: checked against each other, and the contract that they imply."""

from collections.abc import Iterator, Sequence
from typing import TypeVar

from enginesmith.common.base.arrays import Sample, TensorSpec
from enginesmith.common.base.errors import InputError
from enginesmith.common.export.recipe import Recipe
from enginesmith.common.graph.contract import Contract, Range
from enginesmith.common.inputs.samples import fitted

_Item = TypeVar("_Item")


def full_batches(items: Sequence[_Item], size: int) -> Iterator[list[_Item]]:
    """The last batch is filled up with the first items."""
    for start in range(0, len(items), size):
        yield [items[(start + offset) % len(items)] for offset in range(size)]


def input_specs_of(recipe: Recipe) -> dict[str, TensorSpec]:
    """The inputs that the exported graph will have."""
    specs = {}
    for name, array in recipe.samples[0].inputs.items():
        axes = recipe.dynamic_axes.get(name, {})
        sides = (axes[i].name if i in axes else side for i, side in enumerate(array.shape))
        specs[name] = TensorSpec(array.dtype, tuple(sides))
    return specs


def checked_samples(recipe: Recipe) -> list[Sample]:
    if not recipe.samples:
        raise InputError(f"The recipe {recipe.name!r} has no samples, so nothing can be verified.")
    first = recipe.samples[0].inputs
    for name, axes in recipe.dynamic_axes.items():
        if name not in first or not all(0 <= index < first[name].ndim for index in axes):
            raise InputError(
                f"The dynamic axes {list(axes)} of {name!r} do not exist; the inputs are "
                + ", ".join(f"{key} {array.shape}" for key, array in first.items())
            )
    return [fitted(sample, input_specs_of(recipe)) for sample in recipe.samples]


def contract_of(recipe: Recipe) -> Contract:
    """What the exported graph has to offer. Its outputs are known only once the module has run."""
    ranges: dict[str, Range] = {}
    for axis in (axis for axes in recipe.dynamic_axes.values() for axis in axes.values()):
        ranges[axis.name] = axis.smallest, axis.best, axis.largest
    return Contract(input_specs_of(recipe)).with_ranges(ranges)
