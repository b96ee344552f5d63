"""A set: the files that a report vouches for, and what a machine that runs them enters in it."""

import contextlib
import os
import stat
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from enginesmith.common.base import ledger
from enginesmith.common.base.digests import FileRecord
from enginesmith.common.base.errors import InputError, StageError
from enginesmith.common.delivery.staging import locked_if_possible, staged
from enginesmith.common.gates.gate import Gate
from enginesmith.common.graph.contract import Contract
from enginesmith.common.graph.files import load_model
from enginesmith.common.inputs.json_file import read_json_object
from enginesmith.common.precision.options import NARROW_FORMATS
from enginesmith.common.report.page.render import render_again
from enginesmith.common.report.report import Pass, Report


def _reading(report: Path) -> contextlib.AbstractContextManager[None]:
    """Waits for any run that is moving files into the report's folder."""
    return locked_if_possible(Path(os.path.realpath(report)).parent, shared=True)


def _among_its_files(report: Path, names: Collection[str]) -> Path:
    """Follows links as far as the files go. A hub's cache links each file to a blob of its own."""
    chain = [report]
    while chain[-1].is_symlink():
        chain.append(chain[-1].parent / chain[-1].readlink())
    return max(reversed(chain), key=lambda path: sum((path.parent / n).exists() for n in names))


def cuda_gate(precision: str) -> tuple[str, str]:
    """Its name, and what it compares."""
    return "cuda", f"{precision.upper()} ONNX on the GPU against FP32 ONNX"


@dataclass(frozen=True)
class FileSet:
    """A set, or one graph of it. Each file is where the report says, if it is there."""

    report: Report
    path: Path
    whole: Report  # The set's, which has the passes and the vectors
    graph: str = ""

    @classmethod
    def read(cls, path: Path, must_pass: bool = True) -> "FileSet":
        with _reading(path):
            stored = read_json_object(path)
        report = Report.from_stored(stored, path)
        if (followed := _among_its_files(path, report.files)) != path:
            report = Report.from_stored(stored, path := followed)
        if must_pass and (not report.passed or stored.get("passed") is not True):
            raise StageError(f"{path} records a run that failed, so no file is verified by it.")
        if must_pass and not (report.files and report.gates):
            raise InputError(f"{path} lists no files or no gates, so there is nothing to verify.")
        return cls(report, path, report)

    @classmethod
    def whole_at(cls, path: Path) -> "FileSet":
        """Checked against the digests. A machine may be given only some graphs and engines."""

        def is_needed(file: Path, role: str) -> bool:
            return role == "side" or (role == "weights" and file.with_suffix("").exists())

        with _reading(path):
            found = cls.read(path)
            listed = zip(found.files, found.report.files.values(), strict=True)
            found.require_unchanged(p for p, f in listed if p.exists() or is_needed(p, f.role))
        return found

    @property
    def parts(self) -> dict[str, "FileSet"]:
        """The files of each graph. A lone one has no name."""
        return {n: FileSet(part, self.path, self.whole, n) for n, part in self.report.parts.items()}

    @property
    def files(self) -> list[Path]:
        return [self.path.parent / name for name in self.report.files]

    def named(self, role: str) -> list[Path]:
        return [self.path.parent / name for name in self.report.named(role)]

    @property
    def fp32(self) -> Path | None:
        return next(iter(self.named("fp32")), None)

    @property
    def narrow(self) -> Path | None:
        return next(iter(self.named("narrow")), None)

    @property
    def engines(self) -> list[Path]:
        """The newest first."""
        described = [self.path.parent / name for name in reversed(self.report.engines)]
        return described or self.named("engine")

    @property
    def precision(self) -> str:
        """That of the narrow graph, which is also the name of its gate."""
        return next((gate.name for gate in self.report.gates if gate.name in NARROW_FORMATS), "")

    @property
    def stem(self) -> Path:
        return self.path.with_name(self.whole.stem + (f"_{self.graph}" if self.graph else ""))

    def problems(self, files: Iterable[Path]) -> list[str]:
        found, listed = [], self.report.files
        for file in files:
            record = listed.get(f"{file.parent.name}/{file.name}") or listed.get(file.name)
            if record is None:
                found.append(f"{file} is not in the report")
            elif not file.is_file():
                found.append(f"{file} is missing")
            elif FileRecord.of(file) != record:
                found.append(f"{file} has changed: its SHA-256 is not the report's")
        return found

    def require_unchanged(self, files: Iterable[Path]) -> None:
        if problems := self.problems(files):
            raise StageError(f"Not verified: {'; '.join(problems)}.")

    def contract(self) -> Contract | None:
        """The first release's reports have none, and their graphs are asked."""
        if self.report.contract:
            return Contract.from_stored(self.report.contract)
        graph = next((path for path in (self.fp32, self.narrow) if path and path.is_file()), None)
        return Contract.of(load_model(graph)) if graph else None

    def never_ran(self) -> dict[str, str]:
        """The gates that these files have not met, and why: also those that the report lacks."""
        gates = self.report.gates
        found = {gate.compares: gate.reason for gate in gates if gate.status == "not run"}
        for name, part in self.parts.items():
            if part.narrow and all(gate.name != "cuda" for gate in part.report.gates):
                gate = (f"{name}: " if name else "") + cuda_gate(part.precision)[1]
                found[gate] = f"run `enginesmith check {self.path.name}` on a GPU"
        return found

    @property
    def is_writable(self) -> bool:
        """The superuser may write anywhere, and is not meant to where nobody else may."""
        paths = self.path, self.path.parent
        return all(os.access(p, os.W_OK) and p.stat().st_mode & stat.S_IWUSR for p in paths)

    @contextlib.contextmanager
    def updating(self, *new: Path) -> Iterator[Report]:
        """Yields the report as it is now, so that no other run's change is lost.

        It is then published, with its page and the `new` files.
        """
        with staged(self.path.parent) as staging, staging.exclusive():
            report = Report.from_stored(read_json_object(self.path), self.path)
            if export_digests(report) != export_digests(self.whole):
                raise StageError(f"{self.path} was exported anew in the meantime. Try again.")
            yield report
            names = [file.rename(staging.folder / file.name).name for file in new]
            page = self.path.with_suffix(".html")
            if page.is_file() and (content := render_again(report, page.read_bytes())):
                staging.write(page.name, content)
                names.append(page.name)
            staging.write(self.path.name, report.as_json().encode())
            ledger.release(self.path)
            staging.publish([*names, self.path.name])


def export_digests(report: Report) -> list[str]:
    """What identifies a set, whatever engines it is given later."""
    return [file.sha256 for file in report.files.values() if file.role != "engine"]


def enter_gate(report: Report, gate: Gate, graph: str = "", tried: Pass | None = None) -> None:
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
