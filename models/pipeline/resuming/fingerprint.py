"""Describes a stage's settings so that any change in them shows, in a function's code too."""

import dataclasses
import functools
import hashlib
import pickle
import sys
import sysconfig
import types
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

_INSTALLED = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))
_PLAIN = str | bytes | int | float | complex | Path | np.dtype | np.generic | None


def fingerprint(settings: object) -> str:
    """What cannot be described differs from run to run, so that nothing is wrongly reused."""
    return hashlib.sha256(repr(list(_parts(settings, {}))).encode()).hexdigest()


def _parts(item: Any, seen: dict[int, object]) -> Iterator[object]:
    if isinstance(item, _PLAIN):
        yield item
    elif id(item) not in seen:
        seen[id(item)] = item  # Kept, so that its id is not given to another.
        yield type(item).__qualname__
        for part in _contents(item):
            yield from _parts(part, seen)


def _contents(item: Any) -> list[Any]:
    if isinstance(item, Mapping):
        return [part for pair in item.items() for part in pair]
    if isinstance(item, list | tuple | set | frozenset):
        return list(item) if isinstance(item, list | tuple) else sorted(item, key=repr)
    if isinstance(item, functools.partial):
        return [item.func, item.args, item.keywords]
    if isinstance(item, types.MethodType):
        return [item.__func__, item.__self__]
    if isinstance(item, types.CodeType):
        return [item.co_code, item.co_consts, item.co_names]
    if isinstance(item, types.ModuleType):
        file = getattr(item, "__file__", None)
        return [item.__name__, Path(file).read_bytes() if file and _is_own(item.__name__) else None]
    if isinstance(item, types.FunctionType):
        return _function(item)
    if isinstance(item, type):
        members = {k: v for k, v in vars(item).items() if k == "__call__" or k[:2] != "__"}
        return [members, item.__bases__] if _is_own(item.__module__) else [item.__qualname__]
    if isinstance(item, staticmethod | classmethod | property):
        return [item.fget if isinstance(item, property) else item.__func__]
    if dataclasses.is_dataclass(item) or (
        _is_own(type(item).__module__) and hasattr(item, "__dict__")
    ):
        return [type(item), vars(item)]
    try:
        return [pickle.dumps(item)]
    except Exception:  # Objects refuse in ways of their own.
        return [repr(item), id(item)]


def _function(function: types.FunctionType) -> list[Any]:
    """A library's or our own is known by its name, since their versions are recorded."""
    held = [cell.cell_contents for cell in function.__closure__ or ()]
    parts = [function.__qualname__, held, function.__defaults__, function.__kwdefaults__]
    if not _is_own(function.__module__):
        return parts
    used = {
        n: function.__globals__[n] for n in _names(function.__code__) if n in function.__globals__
    }
    return [*parts, function.__code__, used]


def _names(code: types.CodeType) -> Iterator[str]:
    yield from code.co_names
    for inner in code.co_consts:
        yield from _names(inner) if isinstance(inner, types.CodeType) else ()


def _is_own(module: str | None) -> bool:
    """Whether it is the user's code, which may change with no change of version."""
    if module not in sys.modules:
        return True
    file = getattr(sys.modules[module], "__file__", None)
    is_ours = module.startswith("enginesmith.")
    return module == "__main__" or bool(file and not file.startswith(_INSTALLED) and not is_ours)
