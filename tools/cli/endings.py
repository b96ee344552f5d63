"""How a command ends: its result or its error, as text or as JSON, and its exit status."""

import contextlib
import json
import os
import sys
from typing import Any, TextIO

from enginesmith.common.base.errors import EnginesmithError, InputError, StageError
from enginesmith.common.base.ledger import Ledger
from enginesmith.common.report.failure import GateError
from enginesmith.tools.cli.parser import UsageError
from enginesmith.tools.cli.summary import Lines, Result, as_text

_INTERRUPTED = 130
_KINDS: dict[str, Any] = {
    "gate": GateError,
    "input": InputError,
    "stage": (EnginesmithError, OSError, MemoryError),
}


def succeeded(result: Result, as_json: bool) -> int:
    try:
        _print(as_text(result, as_json), sys.stdout)
    except OSError as error:
        return failed(StageError(f"Cannot write to standard output: {error.strerror}."), False)
    return result.exit_status if isinstance(result, Lines) else 0


def interrupted(ledger: Ledger, as_json: bool) -> int:
    message = "Interrupted. Earlier results are unchanged."
    if ledger.written:
        message = f"Interrupted, after its new files were written, up to {ledger.written[-1]}."
    return _ended(("interrupted", message, _INTERRUPTED), message, as_json, None)


def failed(error: Exception, as_json: bool) -> int:
    kind = next(
        (name for name, errors in _KINDS.items() if isinstance(error, errors)), "unexpected"
    )
    message, status = _message(error), getattr(error, "exit_status", 1)
    said = f"error: {message}"
    if isinstance(error, UsageError):
        said = f"{error.parser.format_usage()}{error.parser.prog}: {said}"
    report = error.report if isinstance(error, GateError) else None
    return _ended((kind, message, status), said, as_json, report)


def _message(error: Exception) -> str:
    if isinstance(error, EnginesmithError):
        return str(error)
    if isinstance(error, MemoryError):
        return "The machine ran out of memory. Use smaller inputs or fewer samples."
    if isinstance(error, OSError) and error.strerror:
        return f"Cannot use {error.filename or 'a file'}: {error.strerror}."
    return f"Unexpected {type(error).__name__}: {str(error)[:300]}. Run again with -v to see where."


def _ended(error: tuple[str, str, int], said: str, as_json: bool, report: "Result | None") -> int:
    shown = as_text(report, as_json) if report else ""
    if as_json:
        described = dict(zip(("kind", "message", "exit_status"), error, strict=True))
        content = json.loads(shown or "{}") | {"passed": False, "error": described}
        shown = json.dumps(content, indent=2)
    for text, stream in ((shown, sys.stdout), (said, sys.stderr)):
        with contextlib.suppress(OSError):
            _print(text, stream)
    return error[2]


def _print(text: str, stream: TextIO) -> None:
    """A reader that has left, as `head` does, changes nothing about how the work went."""
    try:
        print(text, file=stream, flush=True, end=("\n" if text else ""))
    except OSError as error:
        # Python would try again at exit, with what is left in the buffer.
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
        if not isinstance(error, BrokenPipeError):
            raise
