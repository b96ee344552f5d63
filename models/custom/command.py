"""The flags of `export torch`."""

from __future__ import annotations

import argparse
from typing import TYPE_CHECKING

from enginesmith.models.pipeline.command import ModelCommand, RecipeExport

if TYPE_CHECKING:
    from enginesmith.common.export.recipe import Recipe
    from enginesmith.common.export.recipe_set import RecipeSet


def add_export_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "function",
        metavar="FILE.py:FUNCTION",
        help="takes no arguments, and returns an enginesmith.Recipe or (module, samples)",
    )


def recipe(args: argparse.Namespace) -> Recipe | RecipeSet:
    from enginesmith.common.export.user_file import recipe_from_file

    return recipe_from_file(args.function)


COMMAND = ModelCommand(RecipeExport(add_export_arguments, recipe))
