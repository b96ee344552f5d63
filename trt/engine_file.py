"""What an engine file says of itself, without a GPU."""

import contextlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from enginesmith.common.base.digests import FileRecord
from enginesmith.common.base.errors import InputError, StageError
from enginesmith.common.inputs.json_file import read_json_object
from enginesmith.common.report.report import Report
from enginesmith.trt import machine
from enginesmith.trt.options import RTX_TARGETS, Profile

_MAGICS = (b"ftrt", b"vtrt", b"ptrt")
_SIZE = slice(16, 24)  # Of the whole file
_VERSION = slice(24, 28)  # Major, minor, patch and build, a byte each.
_FIRST_FULL_MAJOR = 8  # TensorRT-RTX counts from 1.


@dataclass(frozen=True)
class EngineFile:
    path: Path
    is_rtx: bool
    version: str

    @property
    def module(self) -> str:
        return "tensorrt_rtx" if self.is_rtx else "tensorrt"

    def __str__(self) -> str:
        return f"{self.path.name}, built by TensorRT{'-RTX' if self.is_rtx else ''} {self.version}"


def is_engine(path: Path) -> bool:
    return path.suffix.lower() in (".engine", ".plan", ".trt")


def read_engine_file(path: Path) -> EngineFile:
    try:
        with path.open("rb") as file:
            header = file.read(_VERSION.stop)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    if len(header) < _VERSION.stop or not header.startswith(_MAGICS):
        raise InputError(f"{path} is not a TensorRT engine. Build one with `enginesmith build`.")
    version = header[_VERSION]
    is_rtx = header.startswith(b"vtrt") and version[0] < _FIRST_FULL_MAJOR
    stated, size = int.from_bytes(header[_SIZE], "little"), path.stat().st_size
    if is_rtx and stated > size:
        raise InputError(f"{path} is cut short: it has {size:,} of its {stated:,} bytes.")
    return EngineFile(path, is_rtx, ".".join(map(str, version)))


def cannot_load(file: EngineFile, installed: str, said: str = "") -> StageError:
    gpu = next(map(str, machine.gpus()), "no GPU")
    return StageError(
        f"{file}, does not load under TensorRT {installed} on {gpu}. An engine is tied to the "
        "version and the GPUs that it was built for: rebuild it here with `enginesmith build`."
        + (f"\n  {said}" if said else "")
    )


def why_not_here(path: Path, rtx_targets: Sequence[int] = RTX_TARGETS) -> str | None:
    """Why this machine cannot run an engine, where that is known without loading it."""
    if not (gpus := machine.gpus()):
        return "it needs a GPU, and none is seen"
    if not read_engine_file(path).is_rtx or gpus[0].sm in rtx_targets:
        return None
    if gpus[0].sm in RTX_TARGETS:
        return f"the engine is for SM {', '.join(map(str, rtx_targets))}, and the GPU is {gpus[0]}"
    return (
        f"no engine of TensorRT-RTX runs on the {gpus[0]}. Build one with full TensorRT: "
        f"{machine.how_to_get('tensorrt')}"
    )


def stamp(digest: str) -> str:
    """The name of a network, which its engine keeps, for the graph with this `content_digest`."""
    return f"enginesmith graph {digest}"


def report_of(path: Path) -> Report | None:
    """The report that was written with this very file, if it lies beside it."""
    for beside in sorted(path.parent.glob("*.report.json")):
        with contextlib.suppress(InputError):
            for report in Report.from_stored(read_json_object(beside), beside).parts.values():
                if path.name in report.files and report.files[path.name] == FileRecord.of(path):
                    return report
    return None


def reported_profiles(path: Path) -> list[Profile]:
    report = report_of(path)
    facts = report.engines.get(path.name) if report else None
    return as_profiles(facts.profiles) if facts else []


def as_profiles(stored: Sequence[Mapping[str, Sequence[Sequence[int]]]]) -> list[Profile]:
    return [{n: (tuple(a), tuple(b), tuple(c)) for n, (a, b, c) in p.items()} for p in stored]
