"""Lets long work say how far it is, without printing anything itself."""

import contextlib
from collections.abc import Callable, Collection, Iterator
from contextvars import ContextVar
from typing import TypeVar

_T = TypeVar("_T")

Advance = Callable[[], None]
# Given a description and the number of steps, if known, shows a task for as long as it lasts.
Display = Callable[[str, int | None], contextlib.AbstractContextManager[Advance]]

_display: ContextVar[Display | None] = ContextVar("display", default=None)


@contextlib.contextmanager
def shown_by(display: Display) -> Iterator[None]:
    """Sends the tasks begun inside to `display`."""
    token = _display.set(display)
    try:
        yield
    finally:
        _display.reset(token)


def task(description: str, steps: int | None = None) -> contextlib.AbstractContextManager[Advance]:
    """A piece of work; call what it yields after each step."""
    display = _display.get()
    return display(description, steps) if display else contextlib.nullcontext(lambda: None)


def track(items: Collection[_T], description: str) -> Iterator[_T]:
    with task(description, len(items)) as advance:
        for item in items:
            yield item
            advance()
