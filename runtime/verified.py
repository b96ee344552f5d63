"""The files that a report vouches for."""

import contextlib
import os
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

from enginesmith.common.base.digests import FileRecord
from enginesmith.common.base.errors import InputError, StageError
from enginesmith.common.delivery.staging import locked
from enginesmith.common.graph.contract import Contract
from enginesmith.common.graph.files import load_model
from enginesmith.common.inputs.json_file import read_json_object
from enginesmith.common.precision.options import NARROW_FORMATS
from enginesmith.common.report.report import Report


@contextlib.contextmanager
def reading(report: Path) -> Iterator[None]:
    """Waits for any run that is moving files into the report's folder."""
    with contextlib.ExitStack() as stack:
        with contextlib.suppress(OSError):
            stack.enter_context(locked(Path(os.path.realpath(report)).parent, shared=True))
        yield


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
        with reading(path):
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

        with reading(path):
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
        return [self.path.parent / name for name in reversed(self.report.engines)] or self.named(
            "engine"
        )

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
