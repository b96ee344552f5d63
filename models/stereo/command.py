"""The flags of `export stereo` and `run stereo`, which keep the spellings of NVIDIA's script."""

from __future__ import annotations

import argparse
import dataclasses
from pathlib import Path
from typing import TYPE_CHECKING

from enginesmith.common.base.errors import InputError
from enginesmith.common.precision.options import QUANTIZED
from enginesmith.models.pipeline.command import PATHS, ModelCommand, RecipeExport, Run
from enginesmith.models.pipeline.options import ExportOptions
from enginesmith.models.pipeline.vision.flags import add_camera, camera_of
from enginesmith.models.stereo.settings import StereoSettings

if TYPE_CHECKING:
    from enginesmith.common.export.recipe import Recipe

_DEFAULTS = StereoSettings()
_STEM = "fast_foundationstereo"


def add_export_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "--checkpoint",
        "--model_dir",
        metavar="SOURCE",
        help="a .pth or .safetensors file, or a hub repository, OWNER/NAME[:FILE]; "
        "by default the starter model",
    )
    add("--height", type=int, default=_DEFAULTS.height, help="a multiple of 32 (%(default)s)")
    add("--width", type=int, default=_DEFAULTS.width, help="a multiple of 32 (%(default)s)")
    add("--max_disp", "--max-disp", type=int, default=_DEFAULTS.max_disp, help="(%(default)s px)")
    steps = _DEFAULTS.iterations
    add("--valid_iters", "--valid-iters", type=int, default=steps, help=f"refinements ({steps})")
    add("--batch", type=int, default=_DEFAULTS.batch, help="pairs per run (%(default)s)")
    add("--uint8", action="store_true", help="take RGB bytes, and normalise inside the graph")
    add("--normalize", type=str.lower, choices=("true", "false"), help="override the checkpoint")
    for side in ("left", "right"):
        add(f"--{side}", **PATHS, metavar="IMAGE", help=f"your own {side} images, or folders")
    add("--save_path", type=Path, metavar="DIR", help="the output folder (out/stereo)")
    add("--onnx_name", metavar="STEM", help=f"the output files' name ({_STEM})")
    add_camera(parser)


def export_options(args: argparse.Namespace, options: ExportOptions) -> ExportOptions:
    if args.output and (args.save_path or args.onnx_name):
        raise InputError("-o already names the output; leave out --save_path and --onnx_name.")
    name = args.onnx_name or _STEM
    name += "" if name.lower().endswith(".onnx") else ".onnx"
    named = (args.save_path or Path("out/stereo")) / name
    return dataclasses.replace(options, output=args.output or named)


def recipe(args: argparse.Namespace, options: ExportOptions) -> Recipe:
    settings = StereoSettings(
        height=args.height,
        width=args.width,
        max_disp=args.max_disp,
        iterations=args.valid_iters,
        batch=args.batch,
        normalize=None if args.normalize is None else args.normalize == "true",
        uint8=args.uint8,
        camera=camera_of(args),
    )
    from enginesmith.models.stereo.pairs import paired_files, read_pair

    files = paired_files(args.left, args.right)
    pairs = [read_pair(*both).resized(*settings.size) for both in files]
    from enginesmith.models.stereo.recipe import stereo_recipe

    return stereo_recipe(args.checkpoint, settings, pairs, options.precision in QUANTIZED)


def add_run_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("left", type=Path, metavar="LEFT", help="an image of any size, or a folder of them")
    add("right", type=Path, metavar="RIGHT", help="the same for the right camera")
    add(
        "--intrinsics",
        type=Path,
        metavar="FILE",
        help="K.txt, or a ROS, KITTI, Middlebury or OpenCV file, for depth and a point cloud",
    )
    add("--baseline", type=float, metavar="METRES", help="in place of that file's")
    add("--truth", type=Path, help="true disparity (.pfm, .npy, KITTI .png), or a folder of them")


def run(args: argparse.Namespace, folder: Path) -> list[str]:
    from enginesmith.models.stereo.inference.run import run_stereo

    calibration = args.intrinsics, args.baseline
    return run_stereo(args.artifact, args.left, args.right, folder, *calibration, args.truth)


COMMAND = ModelCommand(
    RecipeExport(add_export_arguments, recipe, export_options), Run(add_run_arguments, run)
)
