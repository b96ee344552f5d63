"""Undoes what a call does to a module, and tells state from a cache or a log."""

import collections
import contextlib
import copy
import types
from collections.abc import Callable, Iterator, MutableMapping
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from enginesmith.common.base.arrays import Arrays, is_float

_CONTAINERS = (dict, list, set, collections.deque)
_CODE = (type, types.ModuleType, types.FunctionType, types.MethodType)
_HOOKS = ("_forward_", "_backward_", "_state_dict_", "_load_state_dict_")
_LISTS = ("_modules", "_parameters", "_buffers")  # Their entries are the module's own attributes.
_LARGEST_CONTAINER = 4096  # A vocabulary is no state.
_LARGEST_WEIGHT = 2**16  # To copy them all would double the memory.
_DEEPEST = 3  # Of objects within objects that are no modules
_LATER = 1_000_003  # Calls. A counter may matter only after many.


class Snapshot:
    """Every attribute of a module and of what it holds, and the values of its tensors."""

    def __init__(self, module: nn.Module) -> None:
        self._containers: list[tuple[str, Any, Any]] = []  # Name, itself, and a shallow copy
        self._arrays: list[tuple[str, Any, Any]] = []
        self._seen: set[int] = set()
        self._note("", module, 0)

    def changed(self) -> dict[str, Any]:
        """By name, a copy of each value that is no longer what it was."""
        found = {name: now for name, now, was in self._arrays if not _same(now, was)}
        for name, now, was in self._containers:
            if isinstance(now, dict):
                new = (key for key in now if key not in was or not _same(now[key], was[key]))
                found |= {_joined(name, key): now[key] for key in new}
            elif not _same(now, was):
                found[name] = now
        return {name: _copied(value) for name, value in found.items()}

    def restore(self) -> None:
        for _, now, was in self._containers:
            if isinstance(now, dict):
                for key in now.keys() - was.keys():
                    del now[key]
                for key in (key for key in was if key not in now or now[key] is not was[key]):
                    now[key] = was[key]
            elif len(now) != len(was) or any(a is not b for a, b in zip(now, was, strict=True)):
                now.clear()
                now.update(was) if isinstance(now, set) else now.extend(was)
        for _, now, was in self._arrays:
            if not _same(now, was):
                if isinstance(now, Tensor) and now.shape != was.shape:
                    now.data = was.clone()
                else:
                    (now.data if isinstance(now, Tensor) else now)[...] = was

    def spoil(self, names: set[str]) -> None:
        """Puts values that no call would leave, where a call has changed these."""
        before = {name: was for name, _, was in self._arrays}
        for name, now, _ in self._containers:
            for key in now if isinstance(now, MutableMapping) else ():
                if _joined(name, key) in names:
                    now[key] = _spoiled(now[key], before.get(_joined(name, key)))

    def _note(self, name: str, item: Any, depth: int) -> None:
        if isinstance(item, str | int | float | None) or id(item) in self._seen:
            return
        self._seen.add(id(item))
        if isinstance(item, Tensor):
            is_plain = item.layout == torch.strided and not (item.is_quantized or item.is_meta)
            if is_plain and not nn.parameter.is_lazy(item) and not _is_large_weight(item):
                self._arrays.append((name, item, item.detach().clone()))
        elif isinstance(item, np.ndarray):
            self._arrays.append((name, item, item.copy()))
        elif isinstance(item, (*_CONTAINERS, tuple)) and len(item) <= _LARGEST_CONTAINER:
            if not isinstance(item, tuple):
                self._containers.append(
                    (name, item, dict(item) if isinstance(item, dict) else [*item])
                )
            for key, part in item.items() if isinstance(item, dict) else enumerate(item):
                if not str(key).startswith(_HOOKS):
                    self._note(name if key in _LISTS else _joined(name, key), part, depth)
        elif isinstance(item, nn.Module):
            self._note(name, vars(item), 0)
        elif hasattr(item, "__dict__") and not isinstance(item, _CODE) and depth < _DEEPEST:
            self._note(name, vars(item), depth + 1)


@contextlib.contextmanager
def restoring(module: nn.Module) -> Iterator[Snapshot]:
    snapshot = Snapshot(module)
    try:
        yield snapshot
    finally:
        snapshot.restore()


def state_of(module: nn.Module, call: Callable[[Arrays], Arrays], inputs: Arrays) -> list[str]:
    """The attributes by which one call changes the next one's result.

    A cache does not depend on the input's values, and a log is never read.
    """
    other = {name: _halved(array) for name, array in inputs.items()}
    with restoring(module) as start:
        first, once = call(inputs), start.changed()
        results, states = [call(inputs)], [start.changed()]
        start.restore()
        with contextlib.suppress(Exception):  # The model need not take a made-up input.
            call(other)
            states.append(start.changed())
            results.append(call(inputs))
        names = {name for state in (once, *states) for name in state}
        moving = {n for n in names if any(not _same(once.get(n), s.get(n)) for s in states)}
        if not all(_agree(first, result) for result in results):
            return sorted(moving or names)
        start.spoil(moving)
        with contextlib.suppress(Exception):  # Then it has read one.
            if not moving or _agree(first, call(inputs)):
                return []
        return sorted(moving)


def _is_large_weight(tensor: Tensor) -> bool:
    return isinstance(tensor, nn.Parameter) and tensor.numel() > _LARGEST_WEIGHT


def _halved(array: np.ndarray) -> np.ndarray:
    return array if array.dtype == bool else np.asarray(array / 2, array.dtype)


def _joined(name: str, key: object) -> str:
    return f"{name}.{key}" if name else str(key)


def _same(first: Any, second: Any) -> bool:
    if first is second:
        return True
    if isinstance(first, np.ndarray) and isinstance(second, np.ndarray):
        return np.array_equal(first, second, equal_nan=is_float(first) and is_float(second))
    if isinstance(first, Tensor) and isinstance(second, Tensor):
        is_alike = (first.shape, first.dtype) == (second.shape, second.dtype)
        return is_alike and (
            torch.equal(first, second) or torch.allclose(first, second, 0, 0, equal_nan=True)
        )
    if isinstance(first, dict) and isinstance(second, dict):
        return first.keys() == second.keys() and all(_same(first[k], second[k]) for k in first)
    if isinstance(first, (*_CONTAINERS, tuple)) and isinstance(second, (*_CONTAINERS, tuple)):
        return len(first) == len(second) and all(map(_same, first, second))
    return isinstance(first, str | int | float) and type(first) is type(second) and first == second


def _copied(value: Any) -> Any:
    if isinstance(value, Tensor):
        return value.detach().clone()
    if isinstance(value, list | tuple | collections.deque):
        return [_copied(item) for item in value]
    return copy.copy(value) if isinstance(value, np.ndarray | dict | set) else value


def _spoiled(value: Any, before: Any) -> Any:
    if isinstance(value, Tensor):
        spoiled = value + (np.nan if value.is_floating_point() else _LATER)
        is_alike = isinstance(before, Tensor) and before.shape == value.shape
        return torch.where(value != before, spoiled, value) if is_alike else spoiled
    return value + _LATER if isinstance(value, int | float) else value


def _agree(first: Arrays, second: Arrays) -> bool:
    """Threads may order a sum differently from call to call."""

    def agree(a: np.ndarray, b: np.ndarray) -> bool:
        a, b = a.astype(np.float64), b.astype(np.float64)
        slack = 1e-6 * np.abs(a[np.isfinite(a)]).max(initial=0)
        return a.shape == b.shape and np.allclose(a, b, 0, slack, equal_nan=True)

    return first.keys() == second.keys() and all(agree(first[n], second[n]) for n in first)
