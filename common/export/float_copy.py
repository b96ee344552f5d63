"""The module as it is exported: in float32, and with its fake quantisers fixed."""

import copy
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from enginesmith.common.base.arrays import Sample
from enginesmith.common.export.fake_quantisation import Quantiser, is_fake_quantiser
from enginesmith.common.export.recipe import Recipe
from enginesmith.common.inputs.samples import spooled
from enginesmith.common.runners.torch_wrapper import Wrapper

_HALVES = (torch.float16, torch.bfloat16)


class _Float32(Wrapper):
    def forward(self, /, **inputs: Tensor) -> Any:
        with _NoHalves():
            return self.model(**inputs)


class _NoHalves(TorchFunctionMode):
    """Code that was written for half weights also casts to half."""

    def __torch_function__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        def wide(value: Any) -> Any:
            return torch.float32 if isinstance(value, torch.dtype) and value in _HALVES else value

        func = Tensor.float if func in (Tensor.half, Tensor.bfloat16) else func
        return func(*map(wide, args), **{key: wide(value) for key, value in (kwargs or {}).items()})


def in_float32(recipe: Recipe) -> Recipe:
    """The user's modules stay as they are. Most need no copy, and get none."""
    module = _copy(recipe.module)
    reference = None if recipe.reference is None else _copy(recipe.reference)
    recipe = replace(recipe, module=module, reference=reference)
    if not isinstance(module, _Float32):
        return recipe
    note = "The module has 16-bit weights. Its float32 copy is exported, and is the reference."
    samples = spooled(map(_widened, recipe.samples))
    return replace(recipe, samples=samples, notes=[*recipe.notes, note])


def _copy(module: nn.Module) -> nn.Module:
    weights: Sequence[Tensor] = [*module.parameters()] or [*module.buffers()]
    is_half = any(weight.dtype in _HALVES for weight in weights)
    # By identity, what the copy has in place of each: it shares the weights that stay as they are.
    made: dict[int, Any] = {id(m): Quantiser(m) for m in module.modules() if is_fake_quantiser(m)}
    if not is_half and not made:
        return module
    attributes = (value for part in module.modules() for value in vars(part).values())
    for tensor in (*module.parameters(), *module.buffers(), *attributes):
        if isinstance(tensor, Tensor):
            wide = tensor.detach().float() if is_half and tensor.dtype in _HALVES else tensor.data
            is_weight = isinstance(tensor, nn.Parameter)
            made[id(tensor)] = nn.Parameter(wide, tensor.requires_grad) if is_weight else wide
    copied = copy.deepcopy(module, made)
    return _Float32(copied.float()) if is_half else copied


def _widened(sample: Sample) -> Sample:
    halves = (n for n, a in sample.inputs.items() if a.dtype.name in ("float16", "bfloat16"))
    wide = {name: sample.inputs[name].astype(np.float32) for name in halves}
    return replace(sample, inputs={**sample.inputs, **wide})
