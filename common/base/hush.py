"""Keeps libraries from printing: an exporter its whole graph, or the solver its steps."""

import contextlib
import ctypes
import logging
import os
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TextIO

_STDOUT = 1


@contextlib.contextmanager
def stdout_to(stream: TextIO, descriptor: int) -> Iterator[None]:
    """Python's output goes to `stream`, and that of C++ and of child processes to `descriptor`."""
    flush = ctypes.CDLL(None).fflush  # C's buffer would outlive the redirection.
    sys.stdout.flush()
    flush(None)
    saved = os.dup(_STDOUT)
    try:
        os.dup2(descriptor, _STDOUT)
        with contextlib.redirect_stdout(stream):
            yield
    finally:
        flush(None)
        os.dup2(saved, _STDOUT)
        os.close(saved)


@contextlib.contextmanager
def hushed() -> Iterator[None]:
    """Unless our logger is set to DEBUG, as `-v` does."""
    with contextlib.ExitStack() as stack:
        if not logging.getLogger(__name__).isEnabledFor(logging.DEBUG):
            nowhere = stack.enter_context(Path(os.devnull).open("w"))
            stack.enter_context(stdout_to(nowhere, nowhere.fileno()))
            stack.enter_context(contextlib.redirect_stderr(nowhere))
            stack.callback(logging.disable, logging.root.manager.disable)
            logging.disable(logging.CRITICAL)
        yield
