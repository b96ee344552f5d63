"""Keeps libraries from printing: an exporter its whole graph, or the solver its steps."""

import contextlib
import ctypes
import logging
import os
import sys
from collections.abc import Iterator
from pathlib import Path

_STDOUT = 1


@contextlib.contextmanager
def hushed() -> Iterator[None]:
    """Unless our logger is set to DEBUG, as `-v` does."""
    with contextlib.ExitStack() as stack:
        if not logging.getLogger(__name__).isEnabledFor(logging.DEBUG):
            sys.stdout.flush()
            nowhere = stack.enter_context(Path(os.devnull).open("w"))
            stack.enter_context(contextlib.redirect_stdout(nowhere))
            stack.enter_context(contextlib.redirect_stderr(nowhere))
            stack.callback(logging.disable, logging.root.manager.disable)
            logging.disable(logging.CRITICAL)
            # TorchScript prints from C++, through a buffer that outlives the redirection.
            (flush := ctypes.CDLL(None).fflush)(None)
            stack.callback(os.close, saved := os.dup(_STDOUT))
            stack.callback(os.dup2, saved, _STDOUT)
            stack.callback(flush, None)
            os.dup2(nowhere.fileno(), _STDOUT)
        yield
