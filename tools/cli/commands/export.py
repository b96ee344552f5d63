"""Take a model through the whole pipeline."""

import argparse
from collections.abc import Sequence
from pathlib import Path

from enginesmith.models.pipeline.command import OwnExport, RecipeExport, add_limit
from enginesmith.models.pipeline.options import PRECISIONS, STAGES, ExportOptions
from enginesmith.tools.cli import engine_flags, flags
from enginesmith.tools.cli.models import model_parsers
from enginesmith.tools.cli.summary import Result


def add_arguments(parser: argparse.ArgumentParser, argv: Sequence[str]) -> None:
    for choice, model in model_parsers(parser, argv, "export"):
        model.export.add_arguments(choice)
        choice.set_defaults(export=model.export)
        if isinstance(model.export, RecipeExport):
            _add_pipeline(choice)
        flags.add_common(choice)


def _add_pipeline(choice: argparse.ArgumentParser) -> None:
    add = choice.add_argument_group("pipeline").add_argument
    add("-o", "--output", type=Path, metavar="STEM.onnx", help="names every file written")
    add("--until", choices=STAGES, default="engine", help="the last stage (%(default)s)")
    add(
        "--precision",
        choices=PRECISIONS,
        default="fp16",
        help="of the engine (%(default)s)",
    )
    add_limit(add)
    flags.add_vectors(add)
    add("--opset", type=int, help="the ONNX opset, exactly")
    add(
        "--require-gpu",
        action="store_true",
        help="fail if the last file cannot be run on a GPU here",
    )
    add("--skip-check", action="store_true", help="record the parity gates as not run")
    for stage in STAGES:
        add(
            f"--reuse-{stage}",
            type=Path,
            metavar="FILE",
            help="gate this file in place of making one",
        )
    flags.add_planning(choice, has_fp16_fallback=True)
    engine_flags.add_engine(choice)


def execute(args: argparse.Namespace) -> Result:
    if isinstance(args.export, OwnExport):
        return args.export.execute(args)
    options = ExportOptions(
        output=args.output,
        until=args.until,
        precision=args.precision,
        limits=dict(args.limit),
        opset=args.opset,
        fp16=flags.fp16_options(args),
        engine=engine_flags.engine_options(args),
        reuse={stage: file for stage in STAGES if (file := getattr(args, f"reuse_{stage}"))},
        skip_check=args.skip_check,
        command=args.command_line,
        vectors=tuple(args.vectors),
    )
    options = args.export.options(args, options)
    recipe = args.export.recipe(args, options)
    from enginesmith.models.pipeline.pipeline import export_recipe

    return export_recipe(recipe, options)
