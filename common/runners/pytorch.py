"""Runs a PyTorch module on named arrays."""

import contextlib
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir
import torch
from torch import Tensor, nn

from enginesmith.common.base.arrays import Arrays
from enginesmith.common.base.errors import InputError
from enginesmith.common.runners.draws import Draws
from enginesmith.common.runners.torch_draws import Drawing
from enginesmith.common.runners.torch_failure import explained

_PLACE = re.compile(r"output(_\d+)*")  # What `named_tensors` calls a tensor that has no key


class PyTorch:
    """A runner. With no `outputs`, the results are named by `named_tensors`."""

    def __init__(self, module: nn.Module, outputs: Sequence[str] = ()) -> None:
        self._module = module
        self._outputs = outputs
        self._is_random = False

    def __call__(self, inputs: Arrays) -> dict[str, np.ndarray]:
        try:
            result = self._run(inputs)
        except Exception as error:
            cause = explained(error, self._module)
            raise InputError(f"The model fails on its own sample: {cause}") from error
        return {n: as_array(t) for n, t in with_names(result, self._outputs).items()}

    def _run(self, inputs: Arrays) -> Any:
        """Watching every operator is slow, so it starts once the module is seen to draw."""
        with torch.no_grad():
            if not self._is_random:
                before = torch.get_rng_state()
                result = self._module(**tensors(inputs))
                if torch.equal(before, torch.get_rng_state()):
                    return result
            self._is_random, given = True, tensors(inputs)
            with Drawing(Draws(inputs)):
                return self._module(**given)


@contextlib.contextmanager
def evaluating(*modules: nn.Module | None) -> Iterator[None]:
    """Evaluation mode for a while; a caller who is still training gets each mode back."""
    given = [module for module in modules if module is not None]
    modes = {part: part.training for module in given for part in module.modules()}
    for module in given:
        module.eval()
    try:
        yield
    finally:
        for part, mode in modes.items():
            part.training = mode


def tensors(arrays: Arrays) -> dict[str, Tensor]:
    """Copies, since a module may change its inputs in place."""
    return {name: _tensor(array) for name, array in arrays.items()}


def _tensor(array: np.ndarray) -> Tensor:
    if array.dtype == ir.DataType.BFLOAT16.numpy():
        return torch.tensor(array.astype(np.float32)).bfloat16()
    return torch.tensor(array)


def with_names(result: Any, names: Sequence[str]) -> dict[str, Tensor]:
    """A name that is a key of the result keeps its tensor, and the others are given in order."""
    found = dict(named_tensors(result))
    if not found:
        raise InputError("The model returns no tensor, so there is nothing to export.")
    if names and (len(names) != len(found) or len(set(names)) < len(names)):
        raise InputError(
            f"The recipe names {len(set(names))} outputs ({', '.join(names)}), "
            f"and the model returns {len(found)}."
        )
    keys = {name for name in names if name in found and not _PLACE.fullmatch(name)}
    keys |= {name for name in names if isinstance(result, Mapping) and name in result} & {*found}
    rest = (tensor for key, tensor in found.items() if key not in keys)
    return {name: found[name] if name in keys else next(rest) for name in names or found}


def as_array(tensor: Tensor) -> np.ndarray:
    if tensor.dtype == torch.bfloat16:
        return tensor.float().numpy(force=True).astype(ir.DataType.BFLOAT16.numpy())
    return tensor.numpy(force=True)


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
