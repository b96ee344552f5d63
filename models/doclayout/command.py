"""The flags of `export doclayout`, which are those of export_pp_doclayout_v3.py, and of `run`."""

from __future__ import annotations

import argparse
import dataclasses
from pathlib import Path
from typing import TYPE_CHECKING

from enginesmith.common.base.errors import InputError
from enginesmith.models.doclayout.conventions import PUBLISHED, SCORE_THRESHOLD
from enginesmith.models.pipeline.command import ModelCommand, RecipeExport, Run, score_flag
from enginesmith.models.pipeline.options import ExportOptions

if TYPE_CHECKING:
    from enginesmith.common.export.recipe import Recipe

_OLDEST_OPSET = 16
_MOST_PAGES = 64  # Each keeps 48 MB of masks in memory, and is run for every plan that is tried.


def add_export_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--model", default=PUBLISHED, help="a hub repository or a folder (%(default)s)")
    add("--no-masks", action="store_true", help="leave out the output out_masks")
    add("--static-batch", action="store_true", help="one page per run, in place of a batch axis")
    add("--dynamo", action="store_true", help="trace with torch.export in place of TorchScript")
    add("--fp16", action="store_true", help="insist on STEM_fp16.onnx, which is the default")
    text = "your own sample pages: pictures, PDFs or folders of them"
    add("--images", type=Path, nargs="+", action="extend", metavar="PAGE", help=text)


def export_options(args: argparse.Namespace, options: ExportOptions) -> ExportOptions:
    if args.opset is not None and args.opset < _OLDEST_OPSET:
        raise InputError(
            f"--opset {args.opset} is too old: deformable attention needs GridSample, which came "
            f"with opset {_OLDEST_OPSET}."
        )
    if args.fp16 and "fp16" not in options.stages:
        raise InputError(
            "--fp16 contradicts --until onnx and any other --precision; leave one out."
        )
    usual = Path("out/doclayout/pp_doclayoutv3.onnx")
    return dataclasses.replace(options, output=args.output or usual)


def recipe(args: argparse.Namespace, _options: ExportOptions) -> Recipe:
    from enginesmith.models.doclayout.pages import sample_pages

    pages = sample_pages(args.images, _MOST_PAGES) if args.images else None
    from enginesmith.models.doclayout.recipe import doclayout_recipe

    return doclayout_recipe(
        args.model, pages, not args.no_masks, not args.static_batch, args.dynamo
    )


def add_run_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("pages", type=Path, nargs="+", metavar="PAGE", help="pictures, PDFs or folders of them")
    add("--threshold", type=score_flag, default=SCORE_THRESHOLD, help="least score (%(default)s)")


def run(args: argparse.Namespace, folder: Path) -> list[str]:
    from enginesmith.models.doclayout.run import run_doclayout

    return run_doclayout(args.artifact, args.pages, folder, args.threshold)


COMMAND = ModelCommand(
    RecipeExport(add_export_arguments, recipe, export_options), Run(add_run_arguments, run)
)
