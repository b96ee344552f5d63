"""A recipe from no more than a module and some samples."""

import inspect
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import torch
from torch import nn

from enginesmith.common.base.arrays import Sample
from enginesmith.common.base.errors import InputError
from enginesmith.common.export.recipe import Recipe
from enginesmith.common.runners.pytorch import as_array

Array = torch.Tensor | np.ndarray
SampleLike = Array | tuple[Array, ...] | Mapping[str, Array] | Sample


def recipe_for(module: nn.Module, samples: Iterable[SampleLike], **fields: Any) -> Recipe:
    """A sample is a tensor, a tuple of `forward`'s arguments, or a dict of them by name.

    `fields` are any other fields of `Recipe`.
    """
    if not isinstance(module, nn.Module):
        raise InputError(f"The model must be a torch.nn.Module, not a {type(module).__name__}.")
    if isinstance(samples, torch.Tensor | np.ndarray | Mapping | Sample):
        samples = [samples]
    named = [_sample(module, sample, index) for index, sample in enumerate(samples)]
    fields.setdefault("name", type(module).__name__.lower())
    return Recipe(module=module, samples=named, **fields)


def _sample(module: nn.Module, sample: SampleLike, index: int) -> Sample:
    if isinstance(sample, Sample):
        return sample
    if not isinstance(sample, Mapping):
        given = tuple(sample) if isinstance(sample, tuple | list) else (sample,)
        parameters = inspect.signature(module.forward).parameters.values()
        names = [p.name for p in parameters if p.kind == p.POSITIONAL_OR_KEYWORD]
        if len(given) > len(names):
            raise InputError(
                f"Sample {index} has {len(given)} inputs, and forward() names {len(names)}: "
                f"{', '.join(names)}. Give forward() named parameters, or the samples as dicts."
            )
        sample = dict(zip(names, given, strict=False))
    named = Sample(f"sample {index}", sample)  # type: ignore[arg-type]
    return Sample(named.name, as_named_arrays(named))


def as_named_arrays(sample: Sample) -> dict[str, np.ndarray]:
    """The inputs of a sample that may hold tensors."""
    inputs: Mapping[str, object] = sample.inputs
    arrays = {}
    for name, value in inputs.items():
        if not isinstance(value, torch.Tensor | np.ndarray | np.generic):
            raise InputError(
                f"In {sample.name}, {name!r} is a {type(value).__name__}, not a tensor."
            )
        arrays[name] = as_array(value) if isinstance(value, torch.Tensor) else np.asarray(value)
    return arrays
