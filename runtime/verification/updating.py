"""Changes a set's report on the machine that runs it. No other run's change is lost."""

import contextlib
import os
import stat
from collections.abc import Callable, Iterator, Sequence

from enginesmith.common.base import ledger
from enginesmith.common.base.errors import StageError
from enginesmith.common.delivery.staging import Staging, staged
from enginesmith.common.gates.gate import Gate
from enginesmith.common.inputs.json_file import read_json_object
from enginesmith.common.report.report import Pass, Report
from enginesmith.runtime.verified import FileSet


def is_writable(files: FileSet) -> bool:
    """The superuser may write anywhere, and is not meant to where nobody else may."""
    paths = files.path, files.path.parent
    return all(os.access(path, os.W_OK) and path.stat().st_mode & stat.S_IWUSR for path in paths)


@contextlib.contextmanager
def staging_for(files: FileSet) -> Iterator[Staging]:
    try:
        with staged(files.path.parent) as staging:
            yield staging
    except OSError as error:
        raise StageError(
            f"Cannot write to {files.path.parent}: {error.strerror or error}. The set is unchanged."
        ) from error


def update(
    files: FileSet, staging: Staging, change: Callable[[Report], object], new: Sequence[str] = ()
) -> Report:
    """Applies `change` to the report as it is now, and publishes that with the `new` files."""
    changed: list[Report] = []

    def rewrite() -> tuple[str, ...]:  # It is called under the folder's lock.
        report = Report.from_stored(read_json_object(files.path), files.path)
        if _graphs(report) != _graphs(files.whole):
            raise StageError(f"{files.path} was exported anew in the meantime. Try again.")
        change(report)
        (staging.folder / files.path.name).write_text(report.as_json(), encoding="utf-8")
        changed.append(report)
        return ()

    ledger.release(files.path)
    staging.publish([*new, files.path.name], rewrite)
    return changed[0]


def enter(report: Report, graph: str, gate: Gate, tried: Pass | None = None) -> None:
    """A pass takes the place of the gate's last verdict. A failure withdraws this place's pass."""
    if tried:
        others = (p for p in report.passes if (p.file, p.place) != (tried.file, tried.place))
        report.passes = [*others, *([tried] if gate.status == "passed" else [])]
    if gate.status == "failed":  # The other files, and this one elsewhere, are as good as ever.
        reason = f"it failed{f' on {tried.place}' if tried else ''}: {gate.reason}"
        gate = Gate(gate.name, gate.compares, "not run", reason=reason)
    if graph:
        report.graphs[graph].gates = _with(report.graphs[graph].gates, gate)
    report.gates = _with(report.gates, gate.of_graph(graph))


def _with(gates: list[Gate], gate: Gate) -> list[Gate]:
    if any(old.name == gate.name for old in gates):
        return [gate if old.name == gate.name else old for old in gates]
    return [*gates, gate]


def _graphs(report: Report) -> list[str]:
    return [file.sha256 for file in report.files.values() if file.role != "engine"]
