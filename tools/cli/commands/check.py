"""Judge an ONNX file or an engine, whoever made it, against an FP32 graph; or a whole set."""

import argparse
import dataclasses
from pathlib import Path

from enginesmith.common.base.errors import InputError
from enginesmith.common.delivery.delivery import deliver_page, withdraw_page
from enginesmith.common.gates.budgets import FP16_BUDGET
from enginesmith.common.gates.trials import trials_of
from enginesmith.common.graph.contract import Contract
from enginesmith.common.graph.files import load_model
from enginesmith.common.graph.prepare import prepare
from enginesmith.common.precision.options import NARROW_FORMATS
from enginesmith.common.precision.share import described, format_of
from enginesmith.common.report.failure import GateError
from enginesmith.common.report.report import Report
from enginesmith.models.load import kinds
from enginesmith.models.pipeline.graph_gate import GraphGate
from enginesmith.runtime.load import is_report
from enginesmith.runtime.verification.checking import check_set
from enginesmith.runtime.verification.gates import DeviceGates
from enginesmith.runtime.verified import FileSet
from enginesmith.tools.cli import arguments, engine_flags
from enginesmith.tools.cli.summary import Result
from enginesmith.trt.engine_file import is_engine


def execute(args: argparse.Namespace) -> Result:
    if args.output and args.output.suffix.lower() != ".html":
        raise InputError(f"-o names the HTML page, so it must end in .html, not {args.output}.")
    is_set = is_report(args.reference)
    if is_set == bool(args.candidate) or (args.require_gpu and not is_set):
        raise InputError("Give a report alone, or an FP32 graph and a file with no --require-gpu.")
    subject = args.candidate or args.reference
    page = args.output or Path(f"{subject}.check.html")
    try:
        report = _of_a_set(args) if is_set else _of_a_file(args)
    except Exception:  # The candidate may have changed since that page was written.
        withdraw_page(page)
        raise
    report.details.command = args.command_line
    deliver_page(report, page, bool(args.output))
    if not report.passed:
        failed = next(gate for gate in report.gates if gate.status == "failed")
        where = f"{failed.compares}: " if is_set else ""
        raise GateError(f"{subject} fails: {where}{failed.reason}.", report)
    if not report.is_gated and is_set:
        raise GateError(f"Nothing of {subject} could be checked here.", report)
    return report


def _of_a_set(args: argparse.Namespace) -> Report:
    own = args.samples, args.random_samples, args.max_accuracy_drop, args.shapes or None
    if any(flag is not None for flag in (*own, args.built_from)) or args.budget != FP16_BUDGET:
        raise InputError("A set has its own test vectors and limits. Leave out those flags.")
    files = FileSet.whole_at(args.reference)
    return check_set(files, kinds(), args.device, args.backend, args.require_gpu)


def _of_a_file(args: argparse.Namespace) -> Report:
    _require_fitting_flags(args)
    path, reference = args.candidate, prepare(load_model(args.reference))
    contract = Contract.of(reference).with_ranges(engine_flags.ranges(args))
    samples = arguments.samples(args, contract)
    criteria = arguments.criteria(args, samples)
    report = Report("check", path.name, samples=[sample.name for sample in samples])
    report.contract = contract.stored()
    on_gpu = DeviceGates(args.reference, samples, criteria)
    if is_engine(path):
        beside = (path.with_name(f"{path.stem}_{name}.onnx") for name in NARROW_FORMATS)
        built_from = args.built_from or next(filter(Path.is_file, beside), None)
        found = on_gpu.engine(path, args.backend, (), built_from)
    elif args.device == "cuda":
        kind = described(prepare(load_model(path))).removesuffix(" (emulated rounding)")
        names = "cuda", f"{kind} on the GPU against {described(reference)}"
        found = on_gpu.on_cuda(path, contract, names)
    else:
        model = prepare(load_model(path))
        compares = f"{described(model)} against {described(reference)}"
        rounds = described(model) != "FP32 ONNX"
        gate = GraphGate((args.reference, reference), path, format_of(model), samples, compares)
        del model  # The gate reads its own.
        trials = trials_of(reference, samples, contract)
        trials.sweep_the_ranges()
        trials.used, report.contract = (), trials.contract.stored()
        found = gate.judge(trials, dataclasses.replace(criteria, rounds=rounds))
        found = dataclasses.replace(found, gate=gate.enter(report, found.gate))
    report.details.illustrate(found, None)
    report.gates.append(found.gate)
    return report


def _require_fitting_flags(args: argparse.Namespace) -> None:
    if is_engine(args.candidate) and args.shapes:
        raise InputError("--axis is for an ONNX file; an engine is tried on its own profiles.")
    if is_engine(args.candidate) and args.device == "cpu":
        raise InputError("--device cpu is for an ONNX file; an engine runs on the GPU.")
    if not is_engine(args.candidate) and (args.backend != "auto" or args.built_from):
        raise InputError("--backend and --built-from are for an engine, and this is an ONNX file.")
