"""The flags of `export torch`."""

from __future__ import annotations

import argparse
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from enginesmith.common.recipe import Recipe


def add_export_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "function",
        metavar="FILE.py:FUNCTION",
        help="takes no arguments, and returns an enginesmith.Recipe or (module, samples)",
    )


def export_output(args: argparse.Namespace) -> Path | None:
    return args.output


def recipe(args: argparse.Namespace) -> Recipe:
    from enginesmith.models.custom.user_file import recipe_from_file

    return recipe_from_file(args.function)
