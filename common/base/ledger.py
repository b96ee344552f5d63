"""The files that a run was given and has written, so that it overwrites no input."""

import contextlib
import os
from collections.abc import Iterator
from contextvars import ContextVar
from dataclasses import dataclass, field
from pathlib import Path

from enginesmith.common.base.errors import InputError


@dataclass
class Ledger:
    inputs: set[str] = field(default_factory=set)  # With their links followed
    written: list[Path] = field(default_factory=list)


_open: ContextVar[Ledger | None] = ContextVar("ledger", default=None)


@contextlib.contextmanager
def kept() -> Iterator[Ledger]:
    """Opens a run's ledger, unless one is open."""
    token = _open.set(ledger := _current())
    try:
        yield ledger
    finally:
        _open.reset(token)


def enter_inputs(*paths: Path) -> None:
    _current().inputs.update(os.path.realpath(path) for path in paths if os.path.isfile(path))  # noqa: PTH113


def release(path: Path) -> None:
    """For an input that the command is there to change."""
    _current().inputs.discard(os.path.realpath(path))


def enter_written(*paths: Path) -> None:
    _current().written.extend(paths)


def is_input(path: Path) -> bool:
    return os.path.realpath(path) in _current().inputs


def require_no_input(path: Path) -> None:
    if is_input(path):
        raise InputError(
            f"This would overwrite {path}, which is one of its own inputs. Choose another name."
        )


def _current() -> Ledger:
    return _open.get() or Ledger()
