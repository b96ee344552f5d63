"""Build a strongly typed TensorRT engine from an ONNX file, or for a report's set."""

import argparse

from enginesmith.common.base import ledger
from enginesmith.common.base.errors import InputError
from enginesmith.common.delivery.delivery import delivering
from enginesmith.common.graph.files import files_of, load_model, origin_of_graph
from enginesmith.common.report.report import Report
from enginesmith.models.load import kinds
from enginesmith.models.pipeline.engine_stage import EngineStage
from enginesmith.runtime.building import build_set, copied
from enginesmith.runtime.engine_ranges import engine_contract
from enginesmith.runtime.load import is_report
from enginesmith.runtime.verified import FileSet
from enginesmith.tools.cli import engine_flags
from enginesmith.tools.cli.summary import Result
from enginesmith.trt.differences import notes_on
from enginesmith.trt.engine_file import is_engine


def execute(args: argparse.Namespace) -> Result:
    return _for_a_set(args) if is_report(args.model) else _for_a_graph(args)


def _for_a_set(args: argparse.Namespace) -> Result:
    if args.output and is_engine(args.output):
        raise InputError("A set names its own engines. Leave out -o, or give a folder for a copy.")
    files, options = FileSet.whole_at(args.model), engine_flags.engine_options(args)
    return build_set(copied(files, args.output) if args.output else files, options, kinds())


def _for_a_graph(args: argparse.Namespace) -> Result:
    options = engine_flags.engine_options(args)
    if args.require_gpu:
        raise InputError("--require-gpu needs test vectors. Give the graph's report in its place.")
    if not args.output or not is_engine(args.output):
        raise InputError("The output, -o, must end in .engine, .plan or .trt.")
    origin = origin_of_graph(args.model, model := load_model(args.model))
    ledger.enter_inputs(*files_of(args.model, model))
    differences = notes_on(model)
    contract, notes = engine_contract(model, options)
    del model  # The builder reads its own.
    report = Report("build", args.model.name, origin, [*notes, *differences])
    report.contract = contract.stored()
    report.details.command = args.command_line
    # The report is M.engine.report.json, since M.report.json may be that of an export.
    with delivering(args.output, [""], report) as delivery:
        delivery.declare("", "engine")
        stage = EngineStage((args.model, args.model, delivery.path("")), options)
        stage.skip = "run `enginesmith check` on a GPU, with samples"
        stage.run(delivery)
    return report
