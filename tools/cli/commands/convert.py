"""`fp16` and `quantize`: one ONNX file through the stage that narrows it."""

import argparse

from enginesmith.common.base import ledger
from enginesmith.common.base.errors import InputError
from enginesmith.common.delivery.delivery import delivering, stem_of
from enginesmith.common.graph.contract import Contract
from enginesmith.common.graph.files import files_of, load_model, origin_of_graph
from enginesmith.common.report.report import Report
from enginesmith.models.pipeline.precision_stage import PLAN_ENDING, PrecisionStage
from enginesmith.models.pipeline.storing import require_matches, store_vectors
from enginesmith.runtime.verification.passes import here
from enginesmith.runtime.verification.recording import Subject
from enginesmith.runtime.verification.vectors import ENDINGS
from enginesmith.tools.cli import arguments, engine_flags
from enginesmith.tools.cli.summary import Result
from enginesmith.trt.differences import foreign_quantisation


def execute(args: argparse.Namespace) -> Result:
    options, axes = arguments.fp16_options(args), engine_flags.ranges(args)
    stem, ending = stem_of(args.output), args.output.suffix
    origin = origin_of_graph(args.model, model := load_model(args.model))
    ledger.enter_inputs(*files_of(args.model, model))
    if kind := foreign_quantisation(model):
        raise InputError(f"{args.model} is already 8-bit, and not as TensorRT takes it: {kind}.")
    samples = arguments.samples(args, Contract.of(model).with_ranges(axes))
    del model  # The stage reads its own.
    names = [sample.name for sample in samples]
    require_matches(args.vectors, names)
    precision, command = args.precision, "fp16" if args.precision == "fp16" else "quantize"
    report = Report(command, args.model.name, origin, samples=names)
    report.details.command = args.command_line
    endings = ending, f"{ending}.data", PLAN_ENDING, *ENDINGS.values()
    with delivering(stem, endings, report) as delivery:
        delivery.declare(ending, "narrow")
        delivery.declare(PLAN_ENDING, "plan")
        files = args.model, delivery.path(ending), delivery.path(PLAN_ENDING)
        criteria = arguments.criteria(args, samples)
        stage = PrecisionStage(precision, files, samples, criteria, options, axes)
        stage.run(delivery)
        delivery.has_passed(files[1], here("cpu"))
        subject = Subject(
            *files[:2],
            Contract.from_stored(report.contract or {}),
            rounded=criteria,
            strictness="fp16" if precision == "fp16" else "quantized",
            keeps_fp32=False,
            results=stage.results,
        )
        del stage
        store_vectors(delivery, {"": (subject, samples)}, args.vectors)
    return report
