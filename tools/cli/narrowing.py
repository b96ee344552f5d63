"""What `fp16` and `quantize` share: one ONNX file through the stage that narrows it."""

import argparse
from pathlib import Path

from enginesmith.common.base import ledger
from enginesmith.common.base.errors import InputError
from enginesmith.tools.cli import engine_flags, flags
from enginesmith.tools.cli.summary import Result


def add_arguments(parser: argparse.ArgumentParser, budget: float, has_fp16_fallback: bool) -> None:
    parser.add_argument("model", type=Path, metavar="M.onnx", help="the FP32 graph")
    flags.add_samples(parser)
    parser.add_argument("-o", "--output", type=Path, required=True, metavar="OUT.onnx")
    flags.add_budget(parser, budget)
    flags.add_vectors(parser.add_argument)
    engine_flags.add_axis(parser.add_argument, "which is then tried and stored")
    flags.add_planning(parser, has_fp16_fallback)
    flags.add_common(parser)


def narrow(args: argparse.Namespace, command: str, precision: str) -> Result:
    from enginesmith.common.delivery.delivery import delivering, stem_of
    from enginesmith.common.graph.contract import Contract
    from enginesmith.common.graph.files import files_of, load_model, origin_of_graph
    from enginesmith.common.report.report import Report
    from enginesmith.models.pipeline.precision_stage import PLAN_ENDING, PrecisionStage
    from enginesmith.models.pipeline.storing import require_matches, store_vectors
    from enginesmith.runtime.verification.passes import here
    from enginesmith.runtime.verification.recording import Subject
    from enginesmith.runtime.verification.vectors import ENDINGS
    from enginesmith.trt.differences import foreign_quantisation

    options, stem, model = flags.fp16_options(args), stem_of(args.output), load_model(args.model)
    ending, axes = args.output.suffix, engine_flags.ranges(args)
    ledger.enter_inputs(*files_of(args.model))
    if kind := foreign_quantisation(model):
        raise InputError(f"{args.model} is already 8-bit, and not as TensorRT takes it: {kind}.")
    samples = flags.samples(args, Contract.of(model).with_ranges(axes))
    del model  # The stage reads its own.
    names = [sample.name for sample in samples]
    require_matches(args.vectors, names)
    report = Report(command, args.model.name, origin_of_graph(args.model), samples=names)
    report.details.command = args.command_line
    with delivering(
        stem, [ending, f"{ending}.data", PLAN_ENDING, *ENDINGS.values()], report
    ) as delivery:
        delivery.declare(ending, "narrow")
        delivery.declare(PLAN_ENDING, "plan")
        files = args.model, delivery.path(ending), delivery.path(PLAN_ENDING)
        criteria = flags.criteria(args, samples)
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
