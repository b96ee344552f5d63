"""Convert any ONNX file to FP16, keeping in FP32 the least that the budget needs."""

import argparse
from collections.abc import Sequence
from pathlib import Path

from enginesmith.common.base import ledger
from enginesmith.tools.cli import engine_flags, flags
from enginesmith.tools.cli.summary import Result


def add_arguments(parser: argparse.ArgumentParser, _argv: Sequence[str]) -> None:
    parser.add_argument("model", type=Path, metavar="M.onnx", help="the FP32 graph")
    flags.add_samples(parser)
    parser.add_argument("-o", "--output", type=Path, required=True, metavar="OUT.onnx")
    flags.add_budget(parser)
    engine_flags.add_axis(parser.add_argument, "which is then tried and stored")
    flags.add_fp16(parser)
    flags.add_common(parser)


def execute(args: argparse.Namespace) -> Result:
    from enginesmith.common.delivery.delivery import delivering, stem_of
    from enginesmith.common.gates.coverage import Criteria
    from enginesmith.common.gates.metrics import relative_error
    from enginesmith.common.graph.contract import Contract
    from enginesmith.common.graph.files import files_of, load_model, origin_of_graph
    from enginesmith.common.precision.formats import FP16
    from enginesmith.common.report.report import Report
    from enginesmith.models.pipeline.precision_stage import PLAN_ENDING, PrecisionStage

    options, stem, model = flags.fp16_options(args), stem_of(args.output), load_model(args.model)
    ending = args.output.suffix
    ledger.enter_inputs(*files_of(args.model))
    samples = flags.samples(args, Contract.of(model).with_ranges(engine_flags.ranges(args)))
    del model  # The stage reads its own.
    report = Report(
        "fp16", args.model.name, origin_of_graph(args.model), samples=[s.name for s in samples]
    )
    report.details.command = args.command_line
    with delivering(stem, [ending, f"{ending}.data", PLAN_ENDING], report) as delivery:
        files = args.model, delivery.path(ending), delivery.path(PLAN_ENDING)
        criteria, axes = Criteria([relative_error(args.budget)]), engine_flags.ranges(args)
        PrecisionStage(FP16, files, samples, criteria, options, axes).run(delivery)
    return report
