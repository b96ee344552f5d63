"""Flattens `forward`'s arguments into named tensors, and puts them together again for a call."""

import copy
import dataclasses
import inspect
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import numpy as np
from torch import Tensor, nn

from enginesmith.common.base.arrays import Sample
from enginesmith.common.base.errors import InputError
from enginesmith.common.graph.prepare import fresh_name
from enginesmith.common.inputs.samples import spooled
from enginesmith.common.runners.pytorch import NO_COMPLEX, as_array, named_tensors
from enginesmith.common.runners.torch_wrapper import Wrapper

_ARRAYS = (Tensor, np.ndarray, np.generic)


@dataclasses.dataclass(frozen=True)
class _Input:
    name: str


class _Flat(Wrapper):
    """`form` is the arguments by name, with an `_Input` in each tensor's place."""

    def __init__(self, model: nn.Module, form: Mapping[str, Any]) -> None:
        super().__init__(model)
        self.form, self._places = form, _only_by_place(model)

    def forward(self, /, **inputs: Tensor) -> Any:
        def filled(_name: str, leaf: Any) -> Any:
            return inputs[leaf.name] if isinstance(leaf, _Input) else leaf

        given = {name: _mapped(filled, value, name) for name, value in self.form.items()}
        placed: list[Any] = []
        for name, is_many in self._places.items():
            if name in given:
                placed += given.pop(name) if is_many else [given.pop(name)]
        return self.model(*placed, **given)


def flattened(module: nn.Module, samples: Iterable[Sample]) -> tuple[nn.Module, list[Sample]]:
    """Samples of arrays alone, and a module that takes those by name.

    A tensor in a container is named by its path, as `state_0_h`. All else is a constant.
    """
    forms: list[tuple[dict[str, Any], dict[str, str]]] = []  # The first sample's, and its constants

    def flat() -> Iterator[Sample]:
        for sample in samples:
            form, constants, arrays = _split(sample)
            forms[:] = forms or [(form, constants)]
            _require_same_constants(sample, constants, forms[0][1])
            labels = None if sample.labels is None else _array(sample, "labels", sample.labels)
            yield Sample(sample.name, arrays, labels)

    made, form = spooled(flat()), forms[0][0] if forms else {}
    is_plain = all(isinstance(value, _Input) for value in form.values())
    is_by_name = not form.keys() & _only_by_place(module).keys()
    return module if is_plain and is_by_name else _Flat(module, form), made


def called_as(flat: nn.Module, other: nn.Module) -> nn.Module:
    """`other`, which takes the same arguments as the module that `flattened` has made `flat` of."""
    return _Flat(other, flat.form) if isinstance(flat, _Flat) else other


def _require_same_constants(sample: Sample, own: dict[str, str], first: dict[str, str]) -> None:
    for name in first | own:
        found, wanted = (given.get(name, "a tensor, or missing") for given in (own, first))
        if found != wanted:
            raise InputError(
                f"In {sample.name}, {name!r} is {found}, and in the first sample {wanted}. "
                "What is no tensor is a constant of the graph. Make it a tensor in all."
            )


def _split(sample: Sample) -> tuple[dict[str, Any], dict[str, str], dict[str, np.ndarray]]:
    constants, arrays = {}, {}
    taken: set[str | None] = set()

    def noted(name: str, leaf: Any) -> Any:
        name = fresh_name(name, taken)
        if not isinstance(leaf, _ARRAYS):
            constants[name] = repr(leaf)
            return leaf
        arrays[name] = _array(sample, name, leaf)
        return _Input(name)

    form = {name: _mapped(noted, value, name) for name, value in sample.inputs.items()}
    if not arrays:
        raise InputError(f"{sample.name} has no tensor, so the graph would have no input.")
    return form, constants, arrays


def _array(sample: Sample, name: str, value: Any) -> np.ndarray:
    if isinstance(value, Tensor) and value.is_meta:
        raise InputError(f"In {sample.name}, {name!r} is on the meta device, and has no values.")
    array = as_array(value) if isinstance(value, Tensor) else np.asarray(value)
    if np.iscomplexobj(array):
        raise InputError(f"In {sample.name}, {name!r} {NO_COMPLEX}")
    return array


def _mapped(change: Callable[[str, Any], Any], value: Any, name: str) -> Any:
    """A copy of the containers, with each leaf changed."""
    if isinstance(value, list | tuple):
        keys = getattr(value, "_fields", range(len(value)))
        items = [_mapped(change, v, f"{name}_{k}") for k, v in zip(keys, value, strict=True)]
        return getattr(value, "_make", type(value))(items)
    if isinstance(value, Mapping):
        entries: Any = copy.copy(value) if hasattr(value, "__setitem__") else {}
        for key, item in value.items():
            entries[key] = _mapped(change, item, f"{name}_{key}")
        return entries
    if isinstance(value, (*_ARRAYS, _Input, type)) or not (fields := _fields(value)):
        return change(name, value)
    value = copy.copy(value)
    for key in fields:  # Also of a frozen dataclass
        object.__setattr__(value, key, _mapped(change, getattr(value, key), f"{name}_{key}"))
    return value


def _fields(value: Any) -> list[str]:
    """A dataclass's, or those of another object that holds inputs."""
    if dataclasses.is_dataclass(value):
        return [field.name for field in dataclasses.fields(value)]
    has_inputs = any(named_tensors(value, leaves=(*_ARRAYS, _Input)))
    return list(getattr(value, "__dict__", ())) if has_inputs else []


def _only_by_place(module: nn.Module) -> dict[str, bool]:
    """The parameters that cannot be passed by name, and whether each is the `*args`."""
    parameters = list(inspect.signature(module.forward).parameters.values())
    has_many = any(p.kind == p.VAR_POSITIONAL for p in parameters)
    last = inspect.Parameter.VAR_POSITIONAL if has_many else inspect.Parameter.POSITIONAL_ONLY
    return {p.name: p.kind == p.VAR_POSITIONAL for p in parameters if p.kind <= last}
