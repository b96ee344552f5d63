"""Runs the command inside the test's process, which saves importing PyTorch each time."""

import contextlib
import io
from dataclasses import dataclass

from enginesmith.tools.cli.main import main


@dataclass(frozen=True)
class Outcome:
    status: int
    out: str
    err: str


def enginesmith(*arguments: object) -> Outcome:
    out, err = io.StringIO(), io.StringIO()
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        try:
            status = main([str(argument) for argument in arguments])
        except SystemExit as stop:
            status = int(stop.code or 0)
    return Outcome(status, out.getvalue(), err.getvalue())


def succeeding(*arguments: object) -> Outcome:
    outcome = enginesmith(*arguments)
    assert outcome.status == 0, outcome.out + outcome.err
    return outcome


def refusal(*arguments: object) -> str:
    """The message of a command that has to exit 2, print no result and show no traceback."""
    outcome = enginesmith(*arguments)
    assert (outcome.status, outcome.out) == (2, ""), outcome
    assert "Traceback" not in outcome.err, outcome.err
    return outcome.err
