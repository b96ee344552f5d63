"""The files that a report vouches for."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from pathlib import Path

from enginesmith.common.base.digests import FileRecord
from enginesmith.common.base.errors import InputError, StageError
from enginesmith.common.graph.contract import Contract
from enginesmith.common.graph.files import load_model
from enginesmith.common.inputs.json_file import read_json_object
from enginesmith.common.precision.options import NARROW_FORMATS
from enginesmith.common.report.report import Report
from enginesmith.trt.engine_file import is_engine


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
    """Each file is where the report says, which is not to say that it is there."""

    report: Report
    path: Path
    files: tuple[Path, ...]
    fp32: Path | None
    narrow: Path | None
    engine: Path | None
    precision: str  # Of the narrow graph, and the name of its gate

    @classmethod
    def read(cls, path: Path, must_pass: bool = True) -> "FileSet":
        stored = read_json_object(path)
        report = Report.from_stored(stored, path)
        report.path = path = _among_its_files(path, report.files)
        if must_pass and (not report.passed or stored.get("passed") is not True):
            raise StageError(f"{path} records a run that failed, so no file is verified by it.")
        if must_pass and not (report.files and report.gates):
            raise InputError(f"{path} lists no files or no gates, so there is nothing to verify.")
        return cls._of(report, path)

    @classmethod
    def _of(cls, report: Report, path: Path) -> "FileSet":
        files = tuple(path.parent / name for name in report.files)
        if report.graphs:
            return cls(report, path, files, None, None, None, "")
        # Of two graphs, the narrow one has the longer name.
        graphs = sorted(
            (f for f in files if f.suffix.lower() == ".onnx"), key=lambda f: len(f.name)
        )
        precision = next((gate.name for gate in report.gates if gate.name in NARROW_FORMATS), "")
        narrow = graphs.pop() if graphs and precision else None
        engine = next(filter(is_engine, files), None)
        return cls(report, path, files, next(iter(graphs), None), narrow, engine, precision)

    @property
    def parts(self) -> dict[str, "FileSet"]:
        """The files of each graph. A lone one has no name."""
        return {name: self._of(report, self.path) for name, report in self.report.parts.items()}

    def needs(self, file: Path) -> bool:
        """A machine may be given only some graphs and engines, and has no use for a plan."""
        if file.name.endswith(".onnx.data"):
            return file.with_suffix("").exists()
        return not (is_engine(file) or file.name.lower().endswith((".onnx", ".plan.json")))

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
                gate = f"{name}: " * bool(name) + cuda_gate(part.precision)[1]
                found[gate] = "run `enginesmith check --device cuda` on a GPU"
        return found
