"""Judge an ONNX file or an engine, whoever made it, against an FP32 graph."""

from __future__ import annotations

import argparse
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from enginesmith.common import progress
from enginesmith.common.errors import GateError, InputError, StageError
from enginesmith.common.staging import staged
from enginesmith.tools.cli import engine_flags, flags

if TYPE_CHECKING:
    from enginesmith.common.report import Report


def add_arguments(parser: argparse.ArgumentParser, _argv: Sequence[str]) -> None:
    add = parser.add_argument
    add("reference", type=Path, metavar="REFERENCE.onnx")
    add(
        "candidate",
        type=Path,
        metavar="CANDIDATE",
        help="an .onnx file, or an .engine (needs a GPU)",
    )
    flags.add_samples(parser)
    flags.add_budget(parser)
    engine_flags.add_backend(parser)
    add(
        "--built-from",
        type=Path,
        metavar="FP16.onnx",
        help="the engine's graph, to show what the emulation predicts; by default STEM_fp16.onnx "
        "beside STEM.engine",
    )
    add("-o", "--output", type=Path, metavar="PAGE.html", help="by default CANDIDATE.check.html")
    flags.add_common(parser)


def execute(args: argparse.Namespace) -> Report:
    from enginesmith.common.gate import Worst, record
    from enginesmith.common.graph.files import input_specs, load_model
    from enginesmith.common.graph.prepare import prepare
    from enginesmith.common.metrics import relative_error
    from enginesmith.common.precision.verdict import judge_fp16
    from enginesmith.common.report import Report
    from enginesmith.common.runners.interpreter import Interpreter
    from enginesmith.common.samples import read_samples
    from enginesmith.trt.engine_file import is_engine
    from enginesmith.trt.parity import engine_gate

    if args.output and args.output.suffix.lower() != ".html":
        raise InputError(f"-o names the HTML page, so it must end in .html, not {args.output}.")
    reference, metrics = prepare(load_model(args.reference)), [relative_error(args.budget)]
    samples = read_samples(args.samples, input_specs(reference))
    report = Report("check", args.candidate.name, samples=[sample.name for sample in samples])
    if is_engine(args.candidate):
        beside = args.candidate.with_name(f"{args.candidate.stem}_fp16.onnx")
        fp16 = args.built_from or (beside if beside.is_file() else None)
        worst = Worst()
        gate = engine_gate(
            args.reference, args.candidate, samples, metrics, args.backend, fp16=fp16, worst=worst
        )
        report.exhibits.illustrate(gate.compares, worst, None)
    elif args.backend != "auto" or args.built_from:
        raise InputError("--backend and --built-from are for an engine, and this is an ONNX file.")
    else:
        cases = record(Interpreter(reference), samples, "Running the reference")
        found = judge_fp16(reference, args.candidate, cases, metrics, ours=False)
        found.enter(report)
        gate = found.gate
    report.gates.append(gate)
    _write_page(report, args)
    if not report.passed:
        raise GateError(f"{args.candidate} fails: {gate.reason}.", report)
    return report


def _write_page(report: Report, args: argparse.Namespace) -> None:
    from enginesmith.common.page.render import render

    page = args.output or Path(f"{args.candidate}.check.html")
    report.exhibits.command = args.command_line
    try:
        with staged(page.parent) as staging:
            (staging.folder / page.name).write_bytes(render(report))
            staging.publish([page.name])
        report.page = page
    except (InputError, OSError) as error:
        if args.output:
            raise StageError(f"Cannot write {page}: {error}") from error
        # A file in a folder that cannot be written to can still be judged.
        progress.note(f"The page {page} cannot be written. Choose a place for it with -o.")
