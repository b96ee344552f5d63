"""What a model's `command.py` declares as `COMMAND`, and the flags that models share."""

from __future__ import annotations

import contextlib
import math
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from enginesmith.common.export.recipe import Recipe
    from enginesmith.common.export.recipe_set import RecipeSet
    from enginesmith.common.report.report import Report
    from enginesmith.models.pipeline.options import ExportOptions

# For a flag that takes files or folders, and may be repeated.
PATHS: dict[str, Any] = {"type": Path, "nargs": "+", "action": "extend", "default": []}


@dataclass(frozen=True)
class RecipeExport:
    """`export NAME` through the common stages, whose flags are added to the model's own."""

    add_arguments: Callable[[ArgumentParser], None]
    recipe: Callable[[Namespace, ExportOptions], Recipe | RecipeSet]
    options: Callable[[Namespace, ExportOptions], ExportOptions] = lambda _, options: options


@dataclass(frozen=True)
class OwnExport:
    """`export NAME` for a target that is not TensorRT, and has stages of its own."""

    add_arguments: Callable[[ArgumentParser], None]
    execute: Callable[[Namespace], Report]


@dataclass(frozen=True)
class Run:
    """`run NAME`. It writes its results into the folder, and returns lines about them."""

    add_arguments: Callable[[ArgumentParser], None]
    execute: Callable[[Namespace, Path], list[str]]


@dataclass(frozen=True)
class ModelCommand:
    export: RecipeExport | OwnExport
    run: Run


def not_negative(text: str) -> float:
    with contextlib.suppress(ValueError):
        if 0 <= float(text) < math.inf:
            return float(text)
    raise ArgumentTypeError(f"{text!r} is not a finite number of at least 0")


def score_flag(text: str) -> float:
    if (score := not_negative(text)) > 1:
        raise ArgumentTypeError(f"{text!r} is not a score from 0 to 1")
    return score


def _limit(text: str) -> tuple[str, float]:
    name, _, value = text.partition("=")
    with contextlib.suppress(ArgumentTypeError):
        return name, not_negative(value)
    raise ArgumentTypeError(f"{text!r} is not METRIC=VALUE, with a number of at least 0")


def add_limit(add: Callable[..., object]) -> None:
    text = "change a gate's limit"
    add("--limit", type=_limit, action="append", default=[], metavar="METRIC=VALUE", help=text)
