"""The record of one run: what was made, from what, and how it was judged."""

import dataclasses
import importlib.metadata
import json
import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pydantic

from enginesmith.common.base.digests import FileRecord
from enginesmith.common.base.errors import InputError
from enginesmith.common.base.paths import stays_inside
from enginesmith.common.gates.gate import Gate
from enginesmith.common.graph.contract import Contract
from enginesmith.common.inputs.json_file import require_format
from enginesmith.common.precision.curve import Point
from enginesmith.common.report.details import PageDetails

FORMAT, VERSION = "enginesmith.report", 1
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

    @property
    def share(self) -> float:
        """That of `format`."""
        return self.fp16_share if self.format == "fp16" else self.shares.get(self.format, 0.0)

    def __str__(self) -> str:
        but = f" (not counting {', '.join(self.not_counted)})" if self.not_counted else ""
        return f"{self.format.upper()}: {self.share:.1%} of {self.share_of}{but}"


@dataclass(frozen=True)
class EngineFacts:
    """Who built an engine, where it runs, and what it needs there."""

    backend: str
    product: str
    version: str
    runs_on: str
    weight_bytes: int | None
    activation_bytes: int | None
    profiles: list[dict[str, list[list[int]]]]  # Input name to its smallest, best and largest shape
    tf32: bool
    graph: str = ""  # The digest of the nodes and weights that it was built from


@dataclass
class Report:
    """Filled in stage by stage. docs/report.md describes the stored form."""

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

    @classmethod
    def from_stored(cls, content: dict[str, Any], path: Path) -> "Report":
        """`content` is that of the JSON file `path`."""
        require_format(content, path, FORMAT, VERSION)
        try:
            report = pydantic.TypeAdapter(cls).validate_python(content | {"path": path})
        except pydantic.ValidationError as error:
            first = error.errors()[0]
            where = ".".join(map(str, first["loc"]))
            raise InputError(
                f"The report {path} is malformed at {where}: {first['msg']}."
            ) from error
        listed = (name for part in (report, *report.graphs.values()) for name in part.files)
        if outside := [name for name in listed if not stays_inside(name)]:
            raise InputError(f"The report {path} lists {outside[0]!r}, which is not beside it.")
        return report

    @property
    def exhibits(self) -> PageDetails:
        """The released name of `details`."""
        return self.details

    @property
    def passed(self) -> bool:
        """No gate failed. Some may not have run."""
        return all(gate.status != "failed" for gate in self.gates)

    @property
    def heading(self) -> str:
        """PASSED only if some file's results were compared with a reference's."""
        compared = any(g.status == "passed" and not g.name.endswith("memory") for g in self.gates)
        return "FAILED" if not self.passed else "PASSED" if compared else "NOT VERIFIED"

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
        return json.dumps(_finite(content | {"libraries": library_versions()}), indent=2) + "\n"


def megabytes(count: int | None) -> str:
    if count is None:
        return "unknown"
    return f"{count / 1e6:,.1f} MB" if count >= 1e5 else f"{count / 1e3:.1f} kB"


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
