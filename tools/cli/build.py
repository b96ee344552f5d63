"""Build a strongly typed TensorRT engine from an ONNX file."""

from __future__ import annotations

import argparse
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from enginesmith.common.errors import InputError
from enginesmith.tools.cli import engine_flags, flags

if TYPE_CHECKING:
    from enginesmith.common.report import Report


def add_arguments(parser: argparse.ArgumentParser, _argv: Sequence[str]) -> None:
    parser.add_argument("model", type=Path, metavar="M.onnx", help="its types decide the precision")
    parser.add_argument("-o", "--output", type=Path, required=True, metavar="M.engine")
    engine_flags.add_engine(parser)
    flags.add_common(parser)


def execute(args: argparse.Namespace) -> Report:
    from enginesmith.common.delivery import delivering
    from enginesmith.common.gate import Gate
    from enginesmith.common.graph.files import load_model
    from enginesmith.common.report import Report, origin_of
    from enginesmith.trt import parity
    from enginesmith.trt.build import build_engine, memory_gate
    from enginesmith.trt.engine_file import is_engine

    options = engine_flags.engine_options(args)
    if not is_engine(args.output):
        raise InputError(f"The output must end in .engine, .plan or .trt, not {args.output}.")
    load_model(args.model)
    report = Report("build", args.model.name, origin_of(args.model))
    report.exhibits.command = args.command_line
    # The report is M.engine.report.json, since M.report.json may be that of an export.
    with delivering(args.output, [""], report) as delivery:
        report.engine = build_engine(args.model, delivery.path(""), options)
        if options.max_memory is not None:
            delivery.require(memory_gate(report.engine, options.max_memory), "Use smaller shapes.")
        reason = "run `enginesmith check` on a GPU, with samples"
        delivery.require(Gate(parity.NAME, parity.COMPARES, "not run", reason=reason))
    return report
