"""The flags of `export sharp`, which are those of convert_onnx.py, and of `run sharp`."""

from __future__ import annotations

import argparse
import dataclasses
import math
from pathlib import Path
from typing import TYPE_CHECKING

from enginesmith.common.base import progress
from enginesmith.common.base.errors import InputError
from enginesmith.models.pipeline.command import ModelCommand, RecipeExport, Run
from enginesmith.models.pipeline.options import ExportOptions
from enginesmith.models.sharp.conventions import PUBLISHED, SIDE

if TYPE_CHECKING:
    from enginesmith.common.export.recipe import Recipe

_TOLERANCES = ("mean", "p99", "max")
_LICENCE = (
    "Apple licenses SHARP's weights for research only, and not for commercial use. That covers "
    "the files made from them; see LICENSE_MODEL at github.com/apple/ml-sharp."
)


def add_export_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "-c",
        "--checkpoint",
        default=PUBLISHED,
        help="a state dict, .pt or .safetensors, or its URL; by default Apple's is downloaded",
    )
    add("--config", type=Path, help="JSON with what the shapes of another size do not give")
    add("-q", "--quantize", choices=["fp16"], help="the file at -o is the FP16 graph")
    add("--no-external-data", action="store_true", help="each graph is one file, or it is an error")
    for side in ("height", "width"):
        add(f"--{side}", type=int, default=SIDE, help="only %(default)s can be tiled")
    add("--validate", action="store_true", help="insist on the gates, which are the default")
    add(
        "--input-image",
        type=Path,
        action="append",
        default=[],
        metavar="PHOTO",
        help="your own sample photo, or a folder of them; repeatable",
    )
    for statistic in _TOLERANCES:
        add(
            f"--tolerance-{statistic}",
            type=float,
            metavar="DEGREES",
            help=f"the limit on the {statistic} rotation error of the file at -o",
        )


def export_options(args: argparse.Namespace, options: ExportOptions) -> ExportOptions:
    if (args.height, args.width) != (SIDE, SIDE):
        raise InputError(
            f"SHARP cannot take {args.height}x{args.width}: its overlapping tiles of 384 px meet "
            f"only at {SIDE}x{SIDE}. Leave out --height and --width; any photo is resized to that."
        )
    if args.validate and options.skip_check:
        raise InputError("--validate contradicts --skip-check; leave one out.")
    tolerances = {
        f"{'' if args.quantize else 'onnx_'}rotation_{statistic}": degrees
        for statistic in _TOLERANCES
        if (degrees := getattr(args, f"tolerance_{statistic}")) is not None
    }
    if twice := tolerances.keys() & options.limits.keys():
        raise InputError(f"--limit and a --tolerance flag both set {min(twice)}; leave one out.")
    return dataclasses.replace(
        options,
        limits={**options.limits, **tolerances},
        only_fp16=bool(args.quantize),
        external_data=not args.no_external_data,
    )


def recipe(args: argparse.Namespace, _options: ExportOptions) -> Recipe:
    from enginesmith.common.inputs.download import downloaded, is_url
    from enginesmith.common.inputs.images import image_files
    from enginesmith.models.sharp.photo import read_photo

    photos = [read_photo(file) for file in image_files(args.input_image)]
    notes = [_LICENCE] if is_url(args.checkpoint) else []
    for note in notes:
        progress.note(note)
    checkpoint = downloaded(args.checkpoint) if notes else Path(args.checkpoint)
    from enginesmith.models.sharp.recipe import sharp_recipe

    return sharp_recipe(checkpoint, args.config, photos, notes)


def add_run_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("photos", type=Path, nargs="+", metavar="PHOTO", help="pictures, or folders of them")
    add("--focal-px", type=float, help="in the upright photo's pixels; by default from EXIF")
    add(
        "--vertices-only", action="store_true", help="for viewers that refuse the camera's elements"
    )


def run(args: argparse.Namespace, folder: Path) -> list[str]:
    if args.focal_px is not None and not 0 < args.focal_px < math.inf:
        raise InputError(f"--focal-px must be a positive number of pixels, not {args.focal_px}.")
    from enginesmith.models.sharp.run import run_sharp

    return run_sharp(args.artifact, args.photos, folder, args.focal_px, not args.vertices_only)


COMMAND = ModelCommand(
    RecipeExport(add_export_arguments, recipe, export_options), Run(add_run_arguments, run)
)
