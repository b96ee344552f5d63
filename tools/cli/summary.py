"""Results, on standard output."""

from __future__ import annotations

import argparse
import json
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from enginesmith.common.report import EngineFacts, Precision, Report


@dataclass(frozen=True)
class Lines:
    """The result of a command that has no report: text, and the same for `--json`."""

    lines: list[str]
    data: dict[str, Any]


def show(result: Report | Lines, args: argparse.Namespace) -> None:
    if isinstance(result, Lines):
        print(json.dumps(result.data, indent=2) if args.json else "\n".join(result.lines))
    else:
        print(result.as_json().rstrip() if args.json else "\n".join(_report(result)))


def megabytes(count: int | None) -> str:
    if count is None:
        return "unknown"
    return f"{count / 1e6:,.1f} MB" if count >= 1e5 else f"{count / 1e3:.1f} kB"


def _report(report: Report) -> Iterator[str]:
    yield from report.notes
    if report.weights:
        yield f"Weights: {report.weights}"
    for gate in report.gates:
        skipped = f" ({gate.reason})" if gate.status == "not run" else ""
        yield f"{gate.status.upper():8} {gate.compares}{skipped}"
        for figure in gate.figures:
            predicted = "" if figure.predicted is None else f"; emulation: {figure.predicted:.4g}"
            yield f"{'':8}   {figure}{predicted}"
    if report.precision:
        yield _precision(report.precision)
    if report.engine:
        yield from _engine(report.engine)
    if report.path and report.passed:
        for name, file in report.files.items():
            yield f"Wrote {report.path.parent / name} ({megabytes(file.bytes)})"
        yield f"Wrote {report.path}"


def _precision(precision: Precision) -> str:
    parts = [f"{precision.fp16_share:.1%} of multiply-adds", f"{precision.casts} Casts"]
    if precision.plan:
        parts.append(f"{len(precision.plan['fp32'])} nodes stay FP32")
        parts.append(f"{len(precision.plan['rescaled'])} products rescaled")
    if precision.strategy == "measured":
        count = len(precision.held_out)
        parts.append(f"{count or 'no'} sample{'s' * (count > 1)} held out of the search")
    return f"FP16: {', '.join(parts)}"


def _engine(engine: EngineFacts) -> Iterator[str]:
    yield (
        f"Engine: {engine.product} {engine.version} ({engine.backend} back end), strongly typed; "
        f"weights {megabytes(engine.weight_bytes)}, "
        f"activations {megabytes(engine.activation_bytes)}"
    )
    yield f"It runs on {engine.runs_on}."
