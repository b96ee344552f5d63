"""A recipe's samples: checked against each other, and stretched along its dynamic axes."""

from collections.abc import Iterator, Sequence
from typing import TypeVar

import numpy as np

from enginesmith.common.base.arrays import Sample, TensorSpec
from enginesmith.common.base.errors import InputError
from enginesmith.common.export.recipe import Recipe
from enginesmith.common.inputs.samples import fitted, reshaped

_SMALLEST_LARGER = 4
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


def at_other_sizes(recipe: Recipe) -> list[Sample]:
    """The first sample at its axes' smallest sizes, and at sizes above the traced ones.

    Tracing can bake a size in without any error, and only another size shows that.
    """
    if not recipe.dynamic_axes:
        return []
    first = recipe.samples[0]
    smaller, larger = {}, {}
    for name, axes in recipe.dynamic_axes.items():
        sides = list(enumerate(first.inputs[name].shape))
        smaller[name] = [axes[i].smallest if i in axes else n for i, n in sides]
        larger[name] = [
            min(axes[i].largest, max(2 * n, _SMALLEST_LARGER)) if i in axes else n for i, n in sides
        ]
    changed = [reshaped(first, smaller), reshaped(_joined(recipe), larger)]
    return [
        s for s in changed if any(a.shape != first.inputs[n].shape for n, a in s.inputs.items())
    ]


def _joined(recipe: Recipe) -> Sample:
    """The samples as one batch, if they make one. Copies of one would hide rows that mix."""
    first = recipe.samples[0]
    if not all(0 in recipe.dynamic_axes.get(name, ()) for name in first.inputs):
        return first
    alike = [
        sample.inputs
        for sample in recipe.samples[:_SMALLEST_LARGER]
        if all(array.shape == first.inputs[name].shape for name, array in sample.inputs.items())
    ]
    return Sample(first.name, {n: np.concatenate([s[n] for s in alike]) for n in first.inputs})
