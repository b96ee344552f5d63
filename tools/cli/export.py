"""Take a model through the whole pipeline."""

from __future__ import annotations

import argparse
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from enginesmith.models.options import STAGES, ExportOptions, limit_flag
from enginesmith.tools.cli import engine_flags, flags
from enginesmith.tools.cli.models import model_parsers

if TYPE_CHECKING:
    from enginesmith.common.report import Report


def add_arguments(parser: argparse.ArgumentParser, argv: Sequence[str]) -> None:
    for choice, model in model_parsers(parser, argv, "export"):
        model.add_export_arguments(choice)
        if not hasattr(model, "export"):
            _add_pipeline(choice)
        flags.add_common(choice)


def _add_pipeline(choice: argparse.ArgumentParser) -> None:
    add = choice.add_argument_group("pipeline").add_argument
    add("-o", "--output", type=Path, metavar="STEM.onnx", help="names every file written")
    add("--until", choices=STAGES, default="engine", help="the last stage (%(default)s)")
    add(
        "--precision",
        choices=("fp16", "fp32"),
        default="fp16",
        help="of the engine (%(default)s)",
    )
    add(
        "--limit",
        type=limit_flag,
        action="append",
        default=[],
        metavar="METRIC=VALUE",
        help="change a gate's limit",
    )
    add("--opset", type=int, help="the ONNX opset, exactly")
    add("--require-gpu", action="store_true", help="fail if the engine cannot be run here")
    add("--skip-check", action="store_true", help="record the parity gates as not run")
    for stage in STAGES:
        add(
            f"--reuse-{stage}",
            type=Path,
            metavar="FILE",
            help="gate this file in place of making one",
        )
    flags.add_fp16(choice)
    engine_flags.add_engine(choice)


def execute(args: argparse.Namespace) -> Report:
    # A model whose target is not TensorRT has stages of its own.
    if hasattr(args.model_command, "export"):
        return args.model_command.export(args)
    options = ExportOptions(
        output=args.output,
        until=args.until,
        precision=args.precision,
        limits=dict(args.limit),
        opset=args.opset,
        fp16=flags.fp16_options(args),
        engine=engine_flags.engine_options(args, args.require_gpu),
        reuse={stage: file for stage in STAGES if (file := getattr(args, f"reuse_{stage}"))},
        skip_check=args.skip_check,
        command=args.command_line,
    )
    options = args.model_command.export_options(args, options)
    recipe = args.model_command.recipe(args)
    from enginesmith.models.pipeline import export_recipe

    return export_recipe(recipe, options)
