"""Build a strongly typed TensorRT engine from an ONNX file."""

import argparse
from collections.abc import Sequence
from pathlib import Path

from enginesmith.common.base import ledger
from enginesmith.common.base.errors import InputError
from enginesmith.tools.cli import engine_flags, flags
from enginesmith.tools.cli.summary import Result


def add_arguments(parser: argparse.ArgumentParser, _argv: Sequence[str]) -> None:
    parser.add_argument("model", type=Path, metavar="M.onnx", help="its types decide the precision")
    parser.add_argument("-o", "--output", type=Path, required=True, metavar="M.engine")
    engine_flags.add_engine(parser)
    flags.add_common(parser)


def execute(args: argparse.Namespace) -> Result:
    from enginesmith.common.delivery.delivery import delivering
    from enginesmith.common.graph.files import files_of, load_model, origin_of_graph
    from enginesmith.common.report.report import Report
    from enginesmith.models.pipeline.engine_stage import EngineStage
    from enginesmith.models.pipeline.wider_ranges import engine_contract
    from enginesmith.trt.differences import notes_on
    from enginesmith.trt.engine_file import is_engine

    options = engine_flags.engine_options(args)
    if not is_engine(args.output):
        raise InputError(f"The output must end in .engine, .plan or .trt, not {args.output}.")
    ledger.enter_inputs(*files_of(args.model))
    contract, notes = engine_contract(load_model(args.model), options)
    notes += notes_on(load_model(args.model))
    report = Report("build", args.model.name, origin_of_graph(args.model), notes)
    report.contract = contract.stored()
    report.details.command = args.command_line
    # The report is M.engine.report.json, since M.report.json may be that of an export.
    with delivering(args.output, [""], report) as delivery:
        stage = EngineStage((args.model, args.model, delivery.path("")), options)
        stage.run(delivery, skip="run `enginesmith check` on a GPU, with samples")
    return report
