"""A recipe from no more than a module and some samples."""

import inspect
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.utils.data import DataLoader

from enginesmith.common.base.arrays import Sample
from enginesmith.common.base.errors import InputError
from enginesmith.common.export.recipe import Recipe
from enginesmith.common.inputs.samples import LABEL_KEYS, spooled
from enginesmith.common.runners.pytorch import as_array

Array = torch.Tensor | np.ndarray
SampleLike = Array | tuple[Array, ...] | Mapping[str, Array] | Sample


def recipe_for(module: nn.Module, samples: Iterable[SampleLike], **fields: Any) -> Recipe:
    """A sample is a tensor, a tuple of `forward`'s arguments, or a dict of them by name.

    A `DataLoader` may give labels too: after the arguments, or under the key `labels`.
    `fields` are any other fields of `Recipe`.
    """
    if not isinstance(module, nn.Module):
        raise InputError(f"The model must be a torch.nn.Module, not a {type(module).__name__}.")
    if isinstance(samples, torch.Tensor | np.ndarray | Mapping | Sample):
        samples = [samples]
    parameters = inspect.signature(module.forward).parameters.values()
    names = [p.name for p in parameters if p.kind == p.POSITIONAL_OR_KEYWORD]
    is_loader = isinstance(samples, DataLoader)
    named = spooled(_sample(names, each, index, is_loader) for index, each in enumerate(samples))
    if is_loader and len(named) > 1 and not fields.get("dynamic_axes"):
        named[-1] = _filled_up(named[-1], named[0])
    fields.setdefault("name", type(module).__name__.lower())
    return Recipe(module=module, samples=named, **fields)


def _sample(names: Sequence[str], sample: Any, index: int, is_batch: bool) -> Sample:
    """A loader's batch is a list, also when it has been taken out of its loader."""
    if isinstance(sample, Sample):
        return sample
    labels = None
    if not isinstance(sample, Mapping):
        given = list(sample) if isinstance(sample, tuple | list) else [sample]
        if len(given) == len(names) + 1 > 1 and (is_batch or isinstance(sample, list)):
            labels = given.pop()
        if len(given) > len(names):
            raise InputError(
                f"Sample {index} has {len(given)} inputs, and forward() names {len(names)}: "
                f"{', '.join(names)}. Give forward() named parameters, or the samples as dicts."
            )
        sample = dict(zip(names, given, strict=False))
    elif is_batch and (key := next((k for k in LABEL_KEYS if k in sample and k not in names), "")):
        labels = (sample := dict(sample)).pop(key)
    return in_arrays(Sample(f"sample {index}", sample, labels))


def _filled_up(last: Sample, first: Sample) -> Sample:
    """A loader's last batch may be short, and a graph with no dynamic axis takes one size."""

    def filled(array: np.ndarray, full: np.ndarray) -> np.ndarray:
        is_short = array.ndim and array.shape[1:] == full.shape[1:] and len(array) < len(full)
        return np.concatenate([array, full[len(array) :]]) if is_short else array

    inputs = {name: filled(a, first.inputs.get(name, a)) for name, a in last.inputs.items()}
    if last.labels is None or first.labels is None:
        return Sample(last.name, inputs)
    return Sample(last.name, inputs, filled(last.labels, first.labels))


def in_arrays(sample: Sample) -> Sample:
    """The same sample with arrays in place of any tensors."""
    inputs: Mapping[str, object] = sample.inputs
    arrays = {}
    for name, value in inputs.items():
        if not isinstance(value, torch.Tensor | np.ndarray | np.generic):
            raise InputError(
                f"In {sample.name}, {name!r} is a {type(value).__name__}, not a tensor."
            )
        arrays[name] = _array(value)
    return Sample(sample.name, arrays, None if sample.labels is None else _array(sample.labels))


def _array(value: object) -> np.ndarray:
    return as_array(value) if isinstance(value, torch.Tensor) else np.asarray(value)
