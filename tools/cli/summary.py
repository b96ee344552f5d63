"""Results, on standard output."""

from __future__ import annotations

import json
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

from enginesmith.common.report.kernels import megabytes

if TYPE_CHECKING:
    from enginesmith.common.gates.gate import Gate
    from enginesmith.common.report.report import Precision, Report

_UNCOUNTED = "Its kernels were not counted: TensorRT gave no list."


@dataclass(frozen=True)
class Lines:
    """The result of a command that has no report: text, and the same for `--json`."""

    lines: list[str]
    data: dict[str, Any]
    exit_status: int = 0


Result: TypeAlias = "Report | Lines"


def as_text(result: Result, as_json: bool) -> str:
    if isinstance(result, Lines):
        return json.dumps(result.data, indent=2) if as_json else "\n".join(result.lines)
    return result.as_json().rstrip() if as_json else "\n".join(_report(result))


def _report(report: Report) -> Iterator[str]:
    yield from ([f"Model: {report.title}"] if report.title else [])
    yield from report.notes
    for name, part in report.graphs.items():
        yield from (f"{name}: {note}" for note in part.notes)
    if report.weights:
        yield f"Weights: {report.weights}"
    yield from gate_table(report.gates)
    for name, part in report.parts.items():
        yield from ([f"The {name}:"] if name and (part.precision or part.engine) else [])
        yield from (("  " if name else "") + line for line in _graph(part))
    if report.path and report.passed:
        for name, file in report.files.items():
            yield f"Wrote {report.path.parent / name} ({megabytes(file.bytes)})"
    yield from (f"Wrote {path}" for path in (report.path, report.page) if path)
    if report.path and report.passed:
        yield from _next_steps(report, report.path)


def _next_steps(report: Report, path: Path) -> Iterator[str]:
    for name in report.named("samples"):
        yield f"Your samples are in {name}; --vectors chooses them. The page pictures one."
    yield from report.instructions
    is_open = any(g.name.endswith("engine") and g.status == "not run" for g in report.gates)
    has_passed = any(g.name.endswith("engine") and g.status == "passed" for g in report.gates)
    if report.command == "build" and is_open and not report.stem:
        yield "The engine has not been run. On the machine that will run it:"
        yield f"  enginesmith check {shlex.quote(str(path))}"
    elif report.named("vectors") and not has_passed:
        yield "No engine has been run. Copy the set to the machine that will run one, and there:"
        yield f"  enginesmith build {shlex.quote(str(path))}"


def _graph(report: Report) -> Iterator[str]:
    if report.precision:
        yield _precision(report.precision)
        yield from report.precision.beside_fp16()
    for row in report.tables.get("memory", [])[-1:]:
        sizes = (
            f"{key.removesuffix('_bytes').replace('_', ' ')} {megabytes(row[key])}"
            for key in list(row)[1:]
        )
        yield f"Memory, by the {row['source']}: {', '.join(sizes)}"
    if engine := report.engine:
        yield (
            f"Engine: {engine.product} {engine.version} ({engine.backend} back end), strongly "
            f"typed; weights {megabytes(engine.weight_bytes)}, "
            f"activations {megabytes(engine.activation_bytes)}"
        )
        yield f"It has {engine.kernels.sentence()}." if engine.kernels else _UNCOUNTED
        yield from (f"Profile {n}: {text}" for n, text in enumerate(report.profiles()))
        yield f"It runs on {engine.runs_on}."


def gate_table(gates: Sequence[Gate]) -> Iterator[str]:
    """A table of the figures that have limits. The reports have the others too."""
    width = max((len(figure.metric) for gate in gates for figure in gate.figures), default=0)
    for gate in gates:
        skipped = f" ({gate.reason})" if gate.status == "not run" else ""
        yield f"{gate.status.upper():8} {gate.compares}{skipped}"
        for f in (figure for figure in gate.figures if figure.is_judged):
            remarks = ["" if f.predicted is None else f"  emulation: {f.predicted:.4g}"]
            remarks += ["  OVER"] if not f.passed else []
            limit = f"{f.limit:.4g} {f.unit}".rstrip()
            yield f"{'':11}{f.metric:{width}}  {f.value:>9.4g}  limit {limit}{''.join(remarks)}"
        for sentence in gate.evidence.summary() if gate.evidence else ():
            yield f"{'':11}{sentence}"


def _precision(precision: Precision) -> str:
    parts = [str(precision), f"{precision.casts} Casts"]
    for name in ("fp16", "fp32") if precision.format not in ("fp16", "fp32") else ():
        parts.insert(-1, f"{name.upper()} {precision.shares.get(name, 0):.1%}")
    if precision.plan:
        parts.append(f"{len(precision.plan['fp32'])} nodes stay FP32")
        parts.append(f"{len(precision.plan['rescaled'])} products rescaled")
    if precision.strategy == "measured":
        count, of = len(precision.held_out), "calibration" if precision.curve else "the search"
        parts.append(f"{count or 'no'} sample{'s' if count > 1 else ''} held out of {of}")
    return ", ".join(parts)
