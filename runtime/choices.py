"""The files of a set that might run on this machine, the best first."""

import dataclasses
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from enginesmith.common.base.errors import StageError
from enginesmith.runtime.kinds import Kind, kind_named
from enginesmith.runtime.model import Model
from enginesmith.runtime.opening import open_engine, open_graph
from enginesmith.runtime.verification.gates import ENGINE_GATE
from enginesmith.runtime.verified import FileSet
from enginesmith.trt.engine_file import as_profiles


@dataclass(frozen=True)
class Choice:
    files: FileSet
    path: Path
    role: str
    device: str

    @property
    def rounds(self) -> bool:
        if self.role != "engine":
            return self.role == "narrow"
        facts = self.files.report.engines.get(self.path.name)
        return bool(self.files.precision or (facts and facts.tf32))

    @property
    def gate(self) -> tuple[str, str]:
        """Its name, and what it compares."""
        if self.role == "engine":
            return ENGINE_GATE[0], f"{self.path.name} against FP32 ONNX"
        precision = self.files.precision if self.role == "narrow" else "fp32"
        where = "GPU" if self.device == "cuda" else "CPU"
        is_deployed = self.role == "narrow" or not self.files.narrow
        name = "cuda" if self.device == "cuda" and is_deployed else f"{precision}_{self.device}"
        return name, f"{precision.upper()} ONNX on the {where} against FP32 ONNX"

    def open(self, backend: str, kinds: Sequence[Kind]) -> Model:
        if not self.path.exists():
            raise StageError(f"{self.path} is missing.")
        if self.role == "engine":
            facts = self.files.report.engines.get(self.path.name)
            claims = self.files.report.narrow_contract() or self.files.contract()
            profiles = as_profiles(facts.profiles if facts else ())
            model = open_engine(self.path, backend, claims, profiles)
        else:
            model = open_graph(self.path, self.device, kinds)
        kind = kind_named(self.files.whole.kind, kinds)
        model.kinds = [dataclasses.replace(kind, recognises=lambda _: True)] if kind else kinds
        model.stems = [self.files.stem]
        return model


def choices(files: FileSet) -> Iterator[Choice]:
    """A robot may have been given only some of the files."""
    graphs = {role: path for role in ("narrow", "fp32") for path in files.named(role)}
    graphs = {role: path for role, path in graphs.items() if path.exists()} or graphs
    yield from (Choice(files, engine, "engine", "cuda") for engine in files.engines)
    # The CUDA provider lacks some of the narrow formats' kernels, and FP32 there beats a CPU.
    yield from (Choice(files, path, role, "cuda") for role, path in graphs.items())
    yield from (Choice(files, path, role, "cpu") for role, path in list(graphs.items())[-1:])
