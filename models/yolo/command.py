"""The flags of `export yolo`, named as Ultralytics names its settings, and of `run yolo`."""

from __future__ import annotations

import argparse
import dataclasses
from pathlib import Path
from typing import TYPE_CHECKING

from enginesmith.common.base.errors import InputError
from enginesmith.common.vision.suppression import Suppression
from enginesmith.models.pipeline.command import ModelCommand, RecipeExport, Run
from enginesmith.models.pipeline.options import ExportOptions
from enginesmith.models.pipeline.vision import flags

if TYPE_CHECKING:
    from enginesmith.common.export.recipe import Recipe

_LARGEST_BATCH = 256


def add_export_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("-m", "--model", type=Path, required=True, help="a .pt file, or a name such as yolo11n.pt")
    flags.add_size(add)
    add("--batch", type=int, default=1, help="images per run (%(default)s)")
    either = parser.add_mutually_exclusive_group().add_argument
    either("--nms", action="store_true", help="suppress inside the graph, to a list of fixed size")
    either("--end2end", action="store_true", help="use YOLO26's head that needs no suppression")
    flags.add_suppression(add, Suppression())
    flags.add_samples(parser)


def export_options(args: argparse.Namespace, options: ExportOptions) -> ExportOptions:
    usual = Path("out", "yolo", f"{args.model.stem}.onnx")
    return dataclasses.replace(options, output=args.output or usual)


def recipe(args: argparse.Namespace, _options: ExportOptions) -> Recipe:
    suppression, size = flags.suppression_of(args, Suppression()), flags.size_of(args)
    if suppression and not args.nms and (not args.end2end or (args.conf, args.iou) != (None, None)):
        raise InputError("--conf and --iou need --nms, and --max-det needs that or --end2end.")
    if not 0 < args.batch <= _LARGEST_BATCH:
        raise InputError(f"--batch is from 1 to {_LARGEST_BATCH}, not {args.batch}.")
    if "images" not in (fields := flags.recipe_fields(args)):
        raise InputError("The gates need your photos. Give --images DIR, or --data DATASET.yaml.")
    from enginesmith.models.yolo.recipe import Ending, yolo_recipe

    ending: Ending = "nms" if args.nms else "end2end" if args.end2end else None
    return yolo_recipe(args.model, size, args.batch, ending, suppression or Suppression(), **fields)


COMMAND = ModelCommand(
    RecipeExport(add_export_arguments, recipe, export_options), Run(flags.add_photos, flags.run)
)
