"""Take a model through the whole pipeline."""

import argparse

from enginesmith.models.pipeline.command import OwnExport
from enginesmith.models.pipeline.options import STAGES, ExportOptions
from enginesmith.tools.cli import arguments, engine_flags
from enginesmith.tools.cli.summary import Result


def execute(args: argparse.Namespace) -> Result:
    if isinstance(args.export, OwnExport):
        return args.export.execute(args)
    options = ExportOptions(
        output=args.output,
        until=args.until,
        precision=args.precision,
        limits=dict(args.limit),
        opset=args.opset,
        fp16=arguments.fp16_options(args),
        engine=engine_flags.engine_options(args),
        reuse={stage: file for stage in STAGES if (file := getattr(args, f"reuse_{stage}"))},
        skip_check=args.skip_check,
        command=args.command_line,
        vectors=tuple(args.vectors),
    )
    options = args.export.options(args, options)
    recipe = args.export.recipe(args, options)
    # It imports PyTorch, which takes seconds, so wrong flags are refused first.
    from enginesmith.models.pipeline.pipeline import export_recipe

    return export_recipe(recipe, options)
