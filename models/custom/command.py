"""The flags of `export torch` and `run torch`."""

from __future__ import annotations

import argparse
import dataclasses
from typing import TYPE_CHECKING

from enginesmith.common.base.errors import InputError
from enginesmith.models.pipeline.command import ModelCommand, RecipeExport, Run
from enginesmith.models.pipeline.options import ExportOptions
from enginesmith.models.pipeline.vision import flags

if TYPE_CHECKING:
    from enginesmith.common.export.recipe import Recipe
    from enginesmith.common.export.recipe_set import RecipeSet


def add_export_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "function",
        metavar="FILE.py:FUNCTION",
        help="takes no arguments, and returns an enginesmith.Recipe or (module, samples)",
    )
    flags.add_samples(parser)


def recipe(args: argparse.Namespace, _options: ExportOptions) -> Recipe | RecipeSet:
    fields = flags.recipe_fields(args)
    from enginesmith.common.export.recipe import Recipe
    from enginesmith.common.export.user_file import recipe_from_file

    if isinstance(found := recipe_from_file(args.function), Recipe):
        return dataclasses.replace(found, **fields)
    if fields:
        raise InputError("--images, --data and --camera are for one graph, and this is a set.")
    return found


COMMAND = ModelCommand(RecipeExport(add_export_arguments, recipe), Run(flags.add_photos, flags.run))
