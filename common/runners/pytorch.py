"""Runs a PyTorch module on named arrays."""

import collections
import contextlib
import dataclasses
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir
import torch
from torch import Tensor, nn

from enginesmith.common.base.arrays import Arrays
from enginesmith.common.base.errors import InputError, StageError
from enginesmith.common.graph.prepare import fresh_name
from enginesmith.common.runners.draws import Draws
from enginesmith.common.runners.nudging import summing_noise
from enginesmith.common.runners.torch_draws import Drawing
from enginesmith.common.runners.torch_failure import explained
from enginesmith.common.runners.torch_state import restoring, state_of
from enginesmith.common.runners.torch_wrapper import unwrapped

NO_COMPLEX = "is complex, and an engine has no such type. Use torch.view_as_real."
_PLACE = re.compile(r"output(_\d+)*")  # What `named_tensors` calls a tensor that has no key


class PyTorch:
    """A runner that leaves its module as it was. With no `outputs`, `named_tensors` names them."""

    def __init__(self, module: nn.Module, outputs: Sequence[str] = ()) -> None:
        self._module, self._own = module, unwrapped(module)
        self._outputs = outputs
        self._is_random = False
        self._harmless: set[str] = set()  # Attributes that calls change, and that are no state

    def __call__(self, inputs: Arrays) -> dict[str, np.ndarray]:
        """Raises StageError if the module keeps state between calls."""
        with restoring(self._own) as snapshot:
            results, changed = self._results(inputs), snapshot.changed().keys()
        if changed - self._harmless:
            if state := state_of(self._own, self._results, inputs):
                raise StageError(
                    f"The module keeps state between calls, in {', '.join(state[:4])}, and a graph "
                    "has none. Make that an argument of forward, and return its new value."
                )
            self._harmless |= changed
        return results

    def nudged(self, inputs: Arrays, seed: int, _rounds: bool = False) -> dict[str, np.ndarray]:
        """With FP32's own noise on the inputs, and on the result of each layer that has weights."""
        chance = torch.Generator().manual_seed(seed)

        def moved(value: Any) -> Any:
            if not isinstance(value, Tensor) or value.dtype != torch.float32:
                return value
            noise = torch.rand(value.shape, generator=chance).mul_(2).sub_(1)
            return value * noise.mul_(summing_noise(value.numel())).add_(1)

        layers = (part for part in self._module.modules() if list(part.parameters(recurse=False)))
        with contextlib.ExitStack() as hooks, restoring(self._module):
            for layer in (part for part in layers if not isinstance(part, torch.jit.ScriptModule)):
                hooks.enter_context(layer.register_forward_hook(lambda *seen: moved(seen[-1])))
            return self._results({n: as_array(moved(t)) for n, t in tensors(inputs).items()})

    def _results(self, inputs: Arrays) -> dict[str, np.ndarray]:
        try:
            result = self._run(inputs)
        except Exception as error:
            cause = explained(error, self._own)
            raise InputError(f"The model fails on its own sample: {cause}") from error
        results = with_names(result, self._outputs, inputs.keys())
        if name := next((name for name, tensor in results.items() if tensor.is_complex()), ""):
            raise InputError(f"The output {name!r} {NO_COMPLEX}")
        # Copies, since a result may be a buffer that the next call overwrites.
        return {name: as_array(tensor).copy() for name, tensor in results.items()}

    def _run(self, inputs: Arrays) -> Any:
        """Watching every operator is slow, so it starts once the module is seen to draw."""
        with torch.no_grad(), _no_fast_path():
            if not self._is_random:
                before = torch.get_rng_state()
                result = self._module(**tensors(inputs))
                if torch.equal(before, torch.get_rng_state()):
                    return result
            self._is_random, given = True, tensors(inputs)
            with Drawing(Draws(inputs)):
                return self._module(**given)


@contextlib.contextmanager
def _no_fast_path() -> Iterator[None]:
    """A TransformerEncoder's gives zeros at the padding. It is neither trained nor exported so."""
    was_enabled = torch.backends.mha.get_fastpath_enabled()
    torch.backends.mha.set_fastpath_enabled(False)
    try:
        yield
    finally:
        torch.backends.mha.set_fastpath_enabled(was_enabled)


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


def with_names(
    result: Any, names: Sequence[str], inputs: Collection[str] = ()
) -> dict[str, Tensor]:
    """A name that is a key of the result keeps its tensor, and the others are given in order."""
    found: dict[str, Tensor] = {}
    for name, tensor in named_tensors(result):  # {"a_b": x, "a": {"b": y}} has one name twice.
        found[fresh_name(f"{name}_out" if name in inputs else name, set(found))] = tensor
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


def named_tensors(
    result: Any, name: str = "", within: tuple[int, ...] = (), leaves: Any = Tensor
) -> Iterator[tuple[str, Tensor]]:
    """The tensors in a module's result, in order, named by their keys, fields or places."""
    if isinstance(result, leaves):
        yield name or "output", result
    elif id(result) not in within:
        within = (*within, id(result))
        has_keys = isinstance(parts := _parts_of(result), Mapping)
        stem = name if has_keys else name or "output"
        for key, item in parts.items() if has_keys else enumerate(parts):
            yield from named_tensors(item, f"{stem}_{key}" if stem else str(key), within, leaves)


def _parts_of(result: Any) -> Any:
    if hasattr(result, "_asdict"):
        return result._asdict()
    if isinstance(result, Mapping | list | tuple | collections.deque):
        return result
    if callable(result):  # A module's weights are no results.
        return ()
    if dataclasses.is_dataclass(result):
        return {field.name: getattr(result, field.name) for field in dataclasses.fields(result)}
    slots = {name: getattr(result, name, None) for name in getattr(result, "__slots__", ())}
    return slots | getattr(result, "__dict__", {})
