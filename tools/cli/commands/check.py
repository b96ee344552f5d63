"""Judge an ONNX file or an engine, whoever made it, against an FP32 graph; or a whole set."""

import argparse
import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from enginesmith.common.base.errors import InputError
from enginesmith.common.gates.budgets import FP16_BUDGET
from enginesmith.common.precision.options import NARROW_FORMATS
from enginesmith.common.report.failure import GateError
from enginesmith.tools.cli import engine_flags, flags
from enginesmith.tools.cli.summary import Result

if TYPE_CHECKING:
    from enginesmith.common.report.report import Report


def add_arguments(parser: argparse.ArgumentParser, _argv: Sequence[str]) -> None:
    add = parser.add_argument
    text = "an FP32 graph; or a report, to gate its set by its own test vectors"
    add("reference", type=Path, metavar="REFERENCE.onnx|M.report.json", help=text)
    add(
        "candidate",
        type=Path,
        nargs="?",
        metavar="CANDIDATE",
        help="an .onnx file, or an .engine (needs a GPU)",
    )
    flags.add_samples(parser)
    flags.add_budget(parser)
    add("--require-gpu", action="store_true", help="for a report: fail unless it runs on a GPU")
    engine_flags.add_axis(add, "in place of the reference's own")
    add(
        "--device",
        choices=("cpu", "cuda"),
        help="for an ONNX file: emulate it (the default), or run it; for a report: only there",
    )
    engine_flags.add_backend(parser)
    add(
        "--built-from",
        type=Path,
        metavar="FP16.onnx",
        help="the engine's graph, to show what the emulation predicts; by default STEM_fp16.onnx "
        "or its like, beside STEM.engine",
    )
    add("-o", "--output", type=Path, metavar="PAGE.html", help="by default CANDIDATE.check.html")
    flags.add_common(parser)


def execute(args: argparse.Namespace) -> Result:
    from enginesmith.common.delivery.delivery import deliver_page, withdraw_page
    from enginesmith.runtime.load import is_report

    if args.output and args.output.suffix.lower() != ".html":
        raise InputError(f"-o names the HTML page, so it must end in .html, not {args.output}.")
    is_set = is_report(args.reference)
    if is_set == bool(args.candidate) or (args.require_gpu and not is_set):
        raise InputError("Give a report alone, or an FP32 graph and a file with no --require-gpu.")
    subject = args.candidate or args.reference
    page = args.output or Path(f"{subject}.check.html")
    try:
        report = _of_a_set(args) if is_set else _judged(args)
    except Exception:  # The candidate may have changed since that page was written.
        withdraw_page(page)
        raise
    deliver_page(report, page, bool(args.output))
    if not report.passed:
        failed = next(gate for gate in report.gates if gate.status == "failed")
        where = f"{failed.compares}: " if is_set else ""
        raise GateError(f"{subject} fails: {where}{failed.reason}.", report)
    if not report.is_gated and is_set:
        raise GateError(f"Nothing of {subject} could be checked here.", report)
    return report


def _of_a_set(args: argparse.Namespace) -> "Report":
    from enginesmith.models.load import kinds
    from enginesmith.runtime.verification.checking import check_set
    from enginesmith.runtime.verified import FileSet

    own = args.samples, args.random_samples, args.max_accuracy_drop, args.shapes or None
    if any(flag is not None for flag in (*own, args.built_from)) or args.budget != FP16_BUDGET:
        raise InputError("A set has its own test vectors and limits. Leave out those flags.")
    files = FileSet.whole_at(args.reference)
    report = check_set(files, kinds(), args.device, args.backend, args.require_gpu)
    report.details.command = args.command_line
    return report


def _judged(args: argparse.Namespace) -> "Report":
    from enginesmith.common.gates.trials import trials_of
    from enginesmith.common.graph.contract import Contract
    from enginesmith.common.graph.files import load_model
    from enginesmith.common.graph.prepare import prepare
    from enginesmith.common.precision.share import described, format_of
    from enginesmith.common.report.report import Report
    from enginesmith.models.pipeline.graph_gate import GraphGate
    from enginesmith.runtime.verification.gates import DeviceGates
    from enginesmith.trt.engine_file import is_engine

    reference = prepare(load_model(args.reference))
    contract = Contract.of(reference).with_ranges(engine_flags.ranges(args))
    samples = flags.samples(args, contract)
    criteria = flags.criteria(args, samples)
    report = Report("check", args.candidate.name, samples=[sample.name for sample in samples])
    report.contract = contract.stored()
    device_gates = DeviceGates(args.reference, samples, criteria)
    if is_engine(args.candidate):
        if args.shapes:
            raise InputError("--axis is for an ONNX file; an engine is tried on its own profiles.")
        beside = (
            args.candidate.with_name(f"{args.candidate.stem}_{n}.onnx") for n in NARROW_FORMATS
        )
        fp16 = args.built_from or next(filter(Path.is_file, beside), None)
        if args.device == "cpu":
            raise InputError("--device cpu is for an ONNX file; an engine runs on the GPU.")
        found = device_gates.engine(args.candidate, args.backend, (), fp16)
        gate = found.gate
    elif args.backend != "auto" or args.built_from:
        raise InputError("--backend and --built-from are for an engine, and this is an ONNX file.")
    elif args.device == "cuda":
        kind = described(prepare(load_model(args.candidate))).removesuffix(" (emulated rounding)")
        names = "cuda", f"{kind} on the GPU against {described(reference)}"
        found = device_gates.on_cuda(args.candidate, contract, names)
        gate = found.gate
    else:
        model = prepare(load_model(args.candidate))
        compares = f"{described(model)} against {described(reference)}"
        rounds = described(model) != "FP32 ONNX"
        candidate = GraphGate(
            (args.reference, reference), args.candidate, format_of(model), samples, compares
        )
        del model  # The gate reads its own.
        trials = trials_of(reference, samples, contract)
        trials.sweep_the_ranges()
        trials.used, report.contract = (), trials.contract.stored()
        found = candidate.judge(trials, dataclasses.replace(criteria, rounds=rounds))
        gate = candidate.enter(report, found.gate)
    report.details.illustrate(found, None)
    report.gates.append(gate)
    report.details.command = args.command_line
    return report
