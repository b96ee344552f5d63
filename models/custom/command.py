"""The flags of `export torch`."""

from __future__ import annotations

import argparse
from typing import TYPE_CHECKING

from enginesmith.models.options import ExportOptions

if TYPE_CHECKING:
    from enginesmith.common.recipe import Recipe


def add_export_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "function",
        metavar="FILE.py:FUNCTION",
        help="takes no arguments, and returns an enginesmith.Recipe or (module, samples)",
    )


def export_options(args: argparse.Namespace, options: ExportOptions) -> ExportOptions:
    return options


def recipe(args: argparse.Namespace) -> Recipe:
    from enginesmith.models.user_file import recipe_from_file

    return recipe_from_file(args.function)
