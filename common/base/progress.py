"""Lets long work say how far it is, without printing anything itself."""

import contextlib
from collections.abc import Callable, Collection, Iterator
from contextvars import ContextVar
from typing import Protocol, TypeVar

_T = TypeVar("_T")

Task = contextlib.AbstractContextManager[Callable[[], None]]


class Display(Protocol):
    """What the command layer supplies."""

    def task(self, description: str, steps: int | None) -> Task: ...

    def note(self, text: str) -> None: ...


_display: ContextVar[Display | None] = ContextVar("display", default=None)


@contextlib.contextmanager
def shown_by(display: Display) -> Iterator[None]:
    """Sends the tasks and notes made inside to `display`."""
    token = _display.set(display)
    try:
        yield
    finally:
        _display.reset(token)


def task(description: str, steps: int | None = None) -> Task:
    """A piece of work; call what it yields after each step."""
    display = _display.get()
    return display.task(description, steps) if display else contextlib.nullcontext(lambda: None)


def track(items: Collection[_T], description: str) -> Iterator[_T]:
    with task(description, len(items)) as advance:
        for item in items:
            yield item
            advance()


def note(text: str) -> None:
    """Something that the user should know before the work ends."""
    if display := _display.get():
        display.note(text)
