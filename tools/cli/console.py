"""Progress on standard error, and silence from the libraries."""

import contextlib
import logging
import os
import sys
import time
import warnings
from collections.abc import Callable, Iterator

from rich.console import Console
from rich.progress import BarColumn, Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

from enginesmith.common.base import progress
from enginesmith.common.base.hush import hushed, stdout_to

_STDERR = 2
_LOG_EVERY_SECONDS = 15  # Where there is no terminal to draw bars on


class _Console(Console):
    def on_broken_pipe(self) -> None:
        """The work goes on when nobody reads its progress."""
        self.quiet = True
        os.dup2(os.open(os.devnull, os.O_WRONLY), self.file.fileno())


class Terminal(contextlib.ExitStack):
    """While it is open, nothing reaches standard output, which is kept for the results."""

    def __init__(self, verbose: bool, quiet: bool) -> None:
        super().__init__()
        self._verbose = verbose
        self._console = _Console(
            file=sys.stderr, quiet=quiet, markup=False, highlight=False, emoji=False
        )
        self._bars = Progress(
            SpinnerColumn(),
            TextColumn("{task.description}", markup=False),
            BarColumn(),
            TimeElapsedColumn(),
            console=self._console,
            transient=True,
            redirect_stdout=False,
            redirect_stderr=False,
            disable=verbose or not self._console.is_terminal,
        )
        self._said: set[str] = set()

    def __enter__(self) -> "Terminal":
        if self._verbose:
            logging.basicConfig(format="%(name)s: %(message)s")
            ours = logging.getLogger("enginesmith")
            self.callback(ours.setLevel, ours.level)
            ours.setLevel(logging.DEBUG)
            self.enter_context(stdout_to(sys.stderr, _STDERR))
        else:
            self.enter_context(hushed())
            self.enter_context(warnings.catch_warnings())
            warnings.simplefilter("ignore")
        self.enter_context(progress.shown_by(self))
        if not self._bars.disable:
            self.enter_context(self._bars)
        return self

    def note(self, text: str) -> None:
        if text not in self._said:
            self._said.add(text)
            self._console.print(text, soft_wrap=True)

    @contextlib.contextmanager
    def task(self, description: str, steps: int | None) -> Iterator[Callable[[], None]]:
        bar = self._bars.add_task(description, total=steps)
        done, logged = 0, time.monotonic()

        def advance() -> None:
            nonlocal done, logged
            done += 1
            self._bars.advance(bar)
            if self._bars.disable and time.monotonic() - logged > _LOG_EVERY_SECONDS:
                logged = time.monotonic()
                self.note(f"{description}: {done}" + (f" of {steps}" if steps else ""))

        if self._bars.disable and steps != 0:
            self.note(f"{description}...")
        try:
            yield advance
        finally:
            self._bars.remove_task(bar)
