"""A recipe from no more than a module and some samples."""

import inspect
import itertools
import os
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import nn
from torch.utils.data import DataLoader

from enginesmith.common.base.arrays import Sample
from enginesmith.common.base.errors import InputError
from enginesmith.common.export.arguments import called_as, flattened
from enginesmith.common.export.recipe import Recipe
from enginesmith.common.inputs.images import Photo
from enginesmith.common.inputs.samples import LABEL_KEYS

Array = torch.Tensor | np.ndarray
SampleLike = Array | tuple[Any, ...] | Mapping[str, Any] | Sample


def recipe_for(module: nn.Module, samples: Iterable[Any], **fields: Any) -> Recipe:
    """A sample is a tensor, a tuple of `forward`'s arguments, or a dict of them by name.

    Arguments may be containers of tensors, and constants.
    A `DataLoader` may give labels too: after the arguments, or under the key `labels`.
    `fields` are any other fields of `Recipe`. With a `preprocessing`, the samples may be photos.
    """
    if not isinstance(module, nn.Module):
        raise InputError(f"The model must be a torch.nn.Module, not a {type(module).__name__}.")
    if isinstance(samples, torch.Tensor | Mapping | Sample | Photo):
        samples = [samples]
    fields.setdefault("name", type(module).__name__.lower())
    is_loader, rest = isinstance(samples, DataLoader), iter(samples)
    first = list(itertools.islice(rest, 1))
    samples = itertools.chain(first, rest)
    if first and _is_photo(first[0], fields.get("preprocessing")):
        return Recipe(module=module, images=list(samples), **fields)
    parameters = inspect.signature(module.forward).parameters
    given = (_sample(parameters, each, index, is_loader) for index, each in enumerate(samples))
    module, named = flattened(module, given)
    if is_loader and len(named) > 1 and not fields.get("dynamic_axes"):
        named[-1] = _filled_up(named[-1], named[0])
    if fields.get("reference") is not None:
        fields["reference"] = called_as(module, fields["reference"])
    return Recipe(module=module, samples=named, **fields)


def _is_photo(sample: object, has_preprocessing: object) -> bool:
    """Bytes may also be a network's own input."""
    if isinstance(sample, np.ndarray):
        return bool(has_preprocessing) and sample.dtype == np.uint8
    return isinstance(sample, os.PathLike | Image.Image) or bool(
        has_preprocessing and isinstance(sample, str)
    )


def _sample(
    parameters: Mapping[str, inspect.Parameter], sample: Any, index: int, is_batch: bool
) -> Sample:
    """A loader's batch is a list, also when it has been taken out of its loader."""
    if isinstance(sample, Sample):
        return sample
    names = [name for name, p in parameters.items() if p.kind <= p.POSITIONAL_OR_KEYWORD]
    starred = {p.kind: name for name, p in parameters.items()}
    many, labels = starred.get(inspect.Parameter.VAR_POSITIONAL), None
    if isinstance(sample, Mapping):
        key = next((k for k in LABEL_KEYS if is_batch and k in sample and k not in names), None)
        is_by_name = inspect.Parameter.VAR_KEYWORD in starred or sample.keys() & parameters.keys()
        if is_by_name or not names:
            inputs = {name: value for name, value in sample.items() if name != key}
        else:  # The dict is itself the first argument.
            inputs = {names[0]: sample}
        return Sample(f"sample {index}", inputs, sample[key] if key else None)
    is_one = len(names) == 1 and not is_batch and hasattr(sample, "_fields")
    given = list(sample) if isinstance(sample, tuple | list) and not is_one else [sample]
    if len(given) == len(names) + 1 > 1 and not many and (is_batch or isinstance(sample, list)):
        labels = given.pop()
    inputs = dict(zip(names, given, strict=False))
    if rest := tuple(given[len(names) :]):
        if not many:
            raise InputError(
                f"Sample {index} has {len(given)} inputs, and forward() names {len(names)}: "
                f"{', '.join(names)}. A list that is one argument goes in a tuple: ([a, b],)."
            )
        inputs[many] = rest
    return Sample(f"sample {index}", inputs, labels)


def _filled_up(last: Sample, first: Sample) -> Sample:
    """A loader's last batch may be short, and a graph with no dynamic axis takes one size."""

    def filled(array: np.ndarray, full: np.ndarray) -> np.ndarray:
        is_short = array.ndim and array.shape[1:] == full.shape[1:] and len(array) < len(full)
        return np.concatenate([array, full[len(array) :]]) if is_short else array

    inputs = {name: filled(a, first.inputs.get(name, a)) for name, a in last.inputs.items()}
    if last.labels is None or first.labels is None:
        return Sample(last.name, inputs)
    return Sample(last.name, inputs, filled(last.labels, first.labels))
