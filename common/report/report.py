"""The record of one run: what was made, from what, and how it was judged."""

import dataclasses
import functools
import importlib.metadata
import json
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from enginesmith.common.base.digests import FileRecord
from enginesmith.common.base.errors import InputError
from enginesmith.common.base.fields import parsed
from enginesmith.common.base.paths import stays_inside
from enginesmith.common.gates.gate import Gate
from enginesmith.common.graph.contract import Contract
from enginesmith.common.inputs.json_file import require_format
from enginesmith.common.precision.curve import Point
from enginesmith.common.precision.options import NARROW_FORMATS
from enginesmith.common.report.details import PageDetails
from enginesmith.common.report.kernels import KernelCount

FORMAT, VERSION = "enginesmith.report", 2
_ENDING = r"\.(onnx|onnx\.data|engine|plan|trt|plan\.json)$"
_ENDINGS = {"onnx": "fp32", "onnx.data": "weights", "plan.json": "plan"}
_ENDINGS |= dict.fromkeys(("engine", "plan", "trt"), "engine")
_LIBRARIES = (
    *("numpy", "onnx", "onnx-ir", "onnxconverter-common", "onnxruntime", "onnxruntime-gpu"),
    *("model-compression-toolkit", "ultralytics"),
    *("onnxscript", "polygraphy", "tensorrt", "tensorrt-rtx", "torch", "transformers"),
)


@dataclass(frozen=True)
class Precision:
    """How much of a graph is in `format`. `plan` is the stored plan, if one was applied."""

    strategy: str
    fp16_share: float
    casts: int
    held_out: tuple[str, ...] = ()
    plan: dict[str, Any] | None = None
    format: str = "fp16"
    share_of: str = "multiply-adds"  # Or "values", in a graph that has none
    not_counted: tuple[str, ...] = ()  # Vendors' operators whose work is unknown
    shares: dict[str, float] = field(default_factory=dict)  # By format
    curve: tuple[Point, ...] = ()  # For a format of 8 bits
    fp16_tensors: tuple[str, ...] = ()  # Inputs and outputs that the contract has as float32
    # For 8 bits: by format, this graph's engine and its FP16 form's; None if it was not counted
    engines: dict[str, KernelCount | None] = field(default_factory=dict)

    @property
    def share(self) -> float:
        """That of `format`."""
        return self.fp16_share if self.format == "fp16" else self.shares.get(self.format, 0.0)

    def beside_fp16(self) -> Iterator[str]:
        """Sentences on what 8 bits do to the engine."""
        ours, half = self.engines.get(self.format), self.engines.get("fp16")
        name = self.format.upper()
        if not ours or not half:
            yield from ["Its kernels could not be counted beside FP16's."] if self.engines else ()
            return
        yield f"Its {name} engine has {ours}. In FP16 it has {half}."
        more = ["runs more kernels"] if ours.kernels > half.kernels else []
        if (ours.written_bytes or 0) > (half.written_bytes or math.inf):
            more.append("writes more bytes")
        if more:
            yield (
                f"In TensorRT-RTX the {name} engine {' and '.join(more)}, so it may be the slower. "
                "Time both with `enginesmith bench` on your GPU."
            )

    def __str__(self) -> str:
        but = f" (not counting {', '.join(self.not_counted)})" if self.not_counted else ""
        return f"{self.format.upper()}: {self.share:.1%} of {self.share_of}{but}"


@dataclass(frozen=True)
class EngineFacts:
    """Who built an engine, where it runs, and what it needs there."""

    backend: str
    product: str  # The edition: TensorRT, or TensorRT-RTX
    version: str
    runs_on: str
    weight_bytes: int | None
    activation_bytes: int | None
    profiles: list[dict[str, list[list[int]]]]  # Input name to its smallest, best and largest shape
    tf32: bool
    graph: str = ""  # The digest of the nodes and weights that it was built from
    version_compatible: bool = False
    kernels: KernelCount | None = None  # Of its first profile; None if TensorRT gave no list


@dataclass(frozen=True)
class Place:
    """All that decides a file's results, besides the file."""

    device: str
    cpu: str
    onnxruntime: str
    gpu: str = ""
    driver: str = ""
    tensorrt: str = ""

    def __str__(self) -> str:
        library = self.tensorrt or f"ONNX Runtime {self.onnxruntime}"
        hardware = f"{self.gpu}, driver {self.driver}" if self.gpu else f"an {self.cpu} CPU"
        return f"{hardware}, in {library}"


@dataclass(frozen=True)
class Pass:
    """A file with this digest has passed its gate at this place."""

    file: str
    sha256: str
    place: Place


@dataclass
class Report:
    """Filled in stage by stage. docs/reference.md describes the stored form."""

    command: str
    model: str
    weights: str = ""
    notes: list[str] = field(default_factory=list)
    samples: list[str] = field(default_factory=list)
    gates: list[Gate] = field(default_factory=list)
    precision: Precision | None = None
    engine: EngineFacts | None = None
    files: dict[str, FileRecord] = field(default_factory=dict)
    path: Path | None = None  # Where it was written; its files are in the same folder.
    tables: dict[str, list[dict[str, Any]]] = field(default_factory=dict)  # A model's own facts
    page: Path | None = None  # The HTML
    details: PageDetails = field(default_factory=PageDetails, repr=False)
    contract: dict[str, Any] | None = None  # What its files claim
    title: str = ""  # For people, where `model` is only the kind
    graphs: dict[str, "Report"] = field(default_factory=dict)  # Each one's own, if it has several
    kind: str = ""  # The built-in model that it is, if any
    stem: str = ""  # What its files' names begin with
    engines: dict[str, EngineFacts] = field(default_factory=dict)  # By file; `engine` is the last.
    passes: list[Pass] = field(default_factory=list)
    instructions: list[str] = field(default_factory=list)  # On using its files elsewhere
    libraries: dict[str, str] = field(default_factory=dict)  # Those that made it
    exporter: str = ""  # Which of PyTorch's traced the graph, if this run did
    fallback_reason: str = ""  # Why that is not the one that was asked for

    @classmethod
    def from_stored(cls, content: dict[str, Any], path: Path) -> "Report":
        """`content` is that of the JSON file `path`."""
        require_format(content, path, FORMAT, VERSION)
        report = parsed(cls, content | {"path": path}, path)
        listed = (name for part in (report, *report.graphs.values()) for name in part.files)
        if outside := [name for name in listed if not stays_inside(name)]:
            raise InputError(f"The report {path} lists {outside[0]!r}, which is not beside it.")
        if content["version"] == 1:
            _add_roles(report, path)
        if not stays_inside(report.stem or "m") or "/" in report.stem:
            raise InputError(f"The report {path} has the stem {report.stem!r}, which is no name.")
        return report

    @property
    def passed(self) -> bool:
        """No gate failed. Some may not have run."""
        return all(gate.status != "failed" for gate in self.gates)

    @property
    def is_gated(self) -> bool:
        """Whether some file's results were compared with a reference's."""
        return any(g.status == "passed" and not g.name.endswith("memory") for g in self.gates)

    @property
    def heading(self) -> str:
        if not self.passed:
            return "FAILED"
        if not self.is_gated:
            return "NOT VERIFIED"
        is_open = any(g.status == "not run" and g.name.endswith("engine") for g in self.gates)
        return "GRAPHS PASSED, ENGINE NOT RUN" if is_open else "PASSED"

    def named(self, role: str) -> list[str]:
        return [name for name, file in self.files.items() if file.role == role]

    def places_of(self, file: str) -> list[Place]:
        """Where the file, as it is listed, has passed."""
        digest = self.files[file].sha256 if file in self.files else None
        return [p.place for p in self.passes if (p.file, p.sha256) == (file, digest)]

    @property
    def parts(self) -> dict[str, "Report"]:
        """The report of each graph. A lone one has no name."""
        return self.graphs or {"": self}

    def narrow_contract(self) -> Contract | None:
        """That of the narrow graph and the engine."""
        halves = self.precision.fp16_tensors if self.precision else ()
        return Contract.from_stored(self.contract).in_fp16(halves) if self.contract else None

    def profiles(self) -> Iterator[str]:
        """Each of the engine's, by axis where the contract names it."""
        places = Contract.from_stored(self.contract).places() if self.contract else {}
        named = {place: axis for axis, some in places.items() for place in some}
        for profile in self.engine.profiles if self.engine else ():
            ranges = (
                f"{named.get((name, index), f'{name}[{index}]')} {low} to {high} (best at {best})"
                for name, shapes in profile.items()
                for index, (low, best, high) in enumerate(zip(*shapes, strict=True))
                if low < high or (name, index) in named
            )
            yield ", ".join(dict.fromkeys(ranges))

    def as_json(self, whole: bool = False) -> str:
        """`whole` adds the page's details, which are no part of the format."""
        left_out = {"path", "page", *([] if whole else ["details"])}
        fields = dataclasses.asdict(self)
        for part in (fields, *fields["graphs"].values()):
            for key in left_out:
                del part[key]
        content = {"format": FORMAT, "version": VERSION, "passed": self.passed} | fields
        content["libraries"] = self.libraries or library_versions()
        return json.dumps(_finite(content), indent=2) + "\n"


def _add_roles(report: Report, path: Path) -> None:
    """Version 1 left them to the files' names."""
    report.stem = re.sub(r"\.(report|failed)$", "", path.stem)
    for part in (*report.graphs.values(), report):
        roles = {
            n: _ENDINGS.get("".join(re.findall(_ENDING, n.lower())), "side") for n in part.files
        }
        graphs = sorted((name for name in roles if roles[name] == "fp32"), key=len)
        if graphs and any(gate.name in NARROW_FORMATS for gate in part.gates):
            roles[graphs[-1]] = "narrow"  # It has the longer name.
        for graph in part.graphs.values():
            roles |= {name: file.role for name, file in graph.files.items()}
        part.files = {n: dataclasses.replace(f, role=roles[n]) for n, f in part.files.items()}
        part.engines = dict.fromkeys(part.named("engine"), part.engine) if part.engine else {}


@functools.cache
def library_versions() -> dict[str, str]:
    found = (d for name in _LIBRARIES for d in importlib.metadata.distributions(name=name))
    return {distribution.name: distribution.version for distribution in found}


def _finite(value: Any) -> Any:
    """JSON has no infinity or NaN, so they are written as the strings `inf` and `nan`."""
    if isinstance(value, dict):
        return {key: _finite(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_finite(item) for item in value]
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value
