"""The ways a run can stop, each with its exit status."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from enginesmith.common.report import Report


class EnginesmithError(Exception):
    """A failure whose message is meant for the user."""

    exit_status = 1


class InputError(EnginesmithError):
    """A flag or a file cannot be used."""

    exit_status = 2


class StageError(EnginesmithError):
    """The input is sound, but a stage could not be done."""


class GateError(EnginesmithError):
    """A file was made and did not meet its limits."""

    def __init__(self, message: str, report: Report) -> None:
        super().__init__(message)
        self.report = report
