"""The error that carries a report. The command's start-up imports it, so it needs no library."""

from __future__ import annotations

from typing import TYPE_CHECKING

from enginesmith.common.base.errors import EnginesmithError

if TYPE_CHECKING:
    from enginesmith.common.report.report import Report


class GateError(EnginesmithError):
    """A file was made and did not meet its limits."""

    def __init__(self, message: str, report: Report) -> None:
        super().__init__(message)
        self.report = report
