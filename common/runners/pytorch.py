"""Runs a PyTorch module on named arrays."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from enginesmith.common.base.arrays import Arrays
from enginesmith.common.base.errors import InputError
from enginesmith.common.runners.torch_failure import explained


class PyTorch:
    """A runner. With no `outputs`, the results are named by `named_tensors`."""

    def __init__(self, module: nn.Module, outputs: Sequence[str] = ()) -> None:
        self._module = module
        self._outputs = outputs

    def __call__(self, inputs: Arrays) -> dict[str, np.ndarray]:
        try:
            with torch.no_grad():
                found = dict(named_tensors(self._module(**tensors(inputs))))
        except Exception as error:
            raise InputError(f"The model fails on its own sample: {explained(error)}") from error
        if not found:
            raise InputError("The model returns no tensor, so there is nothing to export.")
        if self._outputs and len(self._outputs) != len(found):
            raise InputError(
                f"The recipe names {len(self._outputs)} outputs ({', '.join(self._outputs)}), "
                f"and the model returns {len(found)}."
            )
        names = self._outputs or found
        return {n: t.detach().cpu().numpy() for n, t in zip(names, found.values(), strict=True)}


@contextlib.contextmanager
def evaluating(module: nn.Module) -> Iterator[None]:
    """Evaluation mode for a while; a caller who is still training gets each mode back."""
    modes = {part: part.training for part in module.modules()}
    module.eval()
    try:
        yield
    finally:
        for part, mode in modes.items():
            part.training = mode


def tensors(arrays: Arrays) -> dict[str, Tensor]:
    """Copies, since a module may change its inputs in place."""
    return {name: torch.tensor(array) for name, array in arrays.items()}


def named_tensors(result: Any, name: str = "") -> Iterator[tuple[str, Tensor]]:
    """The tensors in a module's result, in order, named by their keys or their places."""
    if isinstance(result, Tensor):
        yield name or "output", result
        return
    if hasattr(result, "_asdict"):
        result = result._asdict()
    if isinstance(result, Mapping):
        for key, item in result.items():
            yield from named_tensors(item, f"{name}_{key}" if name else str(key))
    elif isinstance(result, list | tuple):
        for index, item in enumerate(result):
            yield from named_tensors(item, f"{name or 'output'}_{index}")
