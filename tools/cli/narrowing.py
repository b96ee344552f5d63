"""What `fp16` and `quantize` share: one ONNX file through the stage that narrows it."""

import argparse
from pathlib import Path

from enginesmith.common.base import ledger
from enginesmith.tools.cli import engine_flags, flags
from enginesmith.tools.cli.summary import Result


def add_arguments(parser: argparse.ArgumentParser, budget: float, has_fp16_fallback: bool) -> None:
    parser.add_argument("model", type=Path, metavar="M.onnx", help="the FP32 graph")
    flags.add_samples(parser)
    parser.add_argument("-o", "--output", type=Path, required=True, metavar="OUT.onnx")
    flags.add_budget(parser, budget)
    engine_flags.add_axis(parser.add_argument, "which is then tried and stored")
    flags.add_planning(parser, has_fp16_fallback)
    flags.add_common(parser)


def narrow(args: argparse.Namespace, command: str, precision: str) -> Result:
    from enginesmith.common.delivery.delivery import delivering, stem_of
    from enginesmith.common.graph.contract import Contract
    from enginesmith.common.graph.files import files_of, load_model, origin_of_graph
    from enginesmith.common.report.report import Report
    from enginesmith.models.pipeline.precision_stage import PLAN_ENDING
    from enginesmith.models.pipeline.quantised_stage import stage_for

    options, stem, model = flags.fp16_options(args), stem_of(args.output), load_model(args.model)
    ending, axes = args.output.suffix, engine_flags.ranges(args)
    ledger.enter_inputs(*files_of(args.model))
    samples = flags.samples(args, Contract.of(model).with_ranges(axes))
    del model  # The stage reads its own.
    names = [sample.name for sample in samples]
    report = Report(command, args.model.name, origin_of_graph(args.model), samples=names)
    report.details.command = args.command_line
    with delivering(stem, [ending, f"{ending}.data", PLAN_ENDING], report) as delivery:
        files = args.model, delivery.path(ending), delivery.path(PLAN_ENDING)
        criteria = flags.criteria(args, samples)
        stage_for(precision, files, samples, criteria, options, axes).run(delivery)
    return report
