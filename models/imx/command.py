"""The flags of `export imx`, named as Ultralytics names its settings, and of `run imx`."""

from __future__ import annotations

import argparse
from pathlib import Path
from typing import TYPE_CHECKING, Any

from enginesmith.common.base.errors import InputError
from enginesmith.common.base.extras import require_extra
from enginesmith.models.imx.options import ImxOptions, Normalisation, Suppression
from enginesmith.models.pipeline.command import (
    PATHS,
    ModelCommand,
    OwnExport,
    Run,
    add_limit,
    score_flag,
)

if TYPE_CHECKING:
    from enginesmith.common.report.report import Report

_USUAL = Suppression()
_GPTQ_STEPS = 1000


def add_export_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "-m",
        "--model",
        required=True,
        help="a YOLO .pt file, a timm or Hugging Face classifier, or FILE.py:FUNCTION",
    )
    photos = parser.add_mutually_exclusive_group().add_argument
    photos("--images", **PATHS, help="photos, or folders; one in four is kept for the gate")
    photos("--data", type=Path, metavar="DATASET.yaml", help="take them from a YOLO dataset")
    add("-o", "--output", type=Path, default=ImxOptions.output, metavar="DIR", help="(%(default)s)")
    add("--imgsz", type=int, nargs="+", metavar="PIXELS", help="a side, or height and width")
    numbers: dict[str, Any] = {"type": float, "nargs": "+", "metavar": "X"}
    add("--mean", **numbers, help="what a recipe's samples have had subtracted, from RGB in 0..1")
    add("--std", **numbers, help="what they were then divided by")
    add("--conf", type=float, help=f"the least score that the chip reports ({_USUAL.conf})")
    add("--iou", type=float, help=f"the overlap at which a box is suppressed ({_USUAL.iou})")
    add("--max-det", "--max_det", type=int, help=f"the most detections ({_USUAL.max_det})")
    add("--gptq", action="store_true", help="train the rounding, which is slow on a CPU")
    add("--gptq-steps", type=int, metavar="N", help=f"for so many batches ({_GPTQ_STEPS})")
    add("--until", choices=("onnx", "package"), default="package", help="onnx skips the converter")
    add_limit(add)


def export(args: argparse.Namespace) -> Report:
    options = _options(args)
    from enginesmith.models.imx.converter import Converter
    from enginesmith.models.imx.dataset import dataset_files, photo_files

    files = dataset_files(options.data) if options.data else photo_files(options.images)
    require_extra("imx", "model_compression_toolkit", "use //models/imx:export")
    sony = Converter.find() if args.until == "package" else None
    from enginesmith.models.imx.pipeline import export_imx

    return export_imx(options, files, sony)


def _options(args: argparse.Namespace) -> ImxOptions:
    if args.imgsz and len(args.imgsz) > 2:
        raise InputError("--imgsz takes one side, or a height and a width.")
    if args.gptq_steps is not None and (not args.gptq or args.gptq_steps < 1):
        raise InputError("--gptq-steps is a positive number, and needs --gptq.")
    given = {key: value for key in vars(_USUAL) if (value := getattr(args, key)) is not None}
    is_stated = args.mean or args.std
    return ImxOptions(
        model=args.model,
        output=args.output,
        images=args.images,
        data=args.data,
        size=(args.imgsz[0], args.imgsz[-1]) if args.imgsz else None,
        suppression=Suppression(**given) if given else None,
        gptq_steps=(args.gptq_steps or _GPTQ_STEPS) * args.gptq,
        limits=dict(args.limit),
        command=args.command_line,
        normalisation=Normalisation(args.mean or [0], args.std or [1]) if is_stated else None,
    )


def add_run_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("photos", type=Path, nargs="+", metavar="PHOTO", help="pictures, or folders of them")
    add("--threshold", type=score_flag, help="the least score of an object that is shown (0.25)")


def run(args: argparse.Namespace, folder: Path) -> list[str]:
    from enginesmith.models.imx.run import run_imx

    return run_imx(args.artifact, args.photos, folder, args.threshold)


COMMAND = ModelCommand(OwnExport(add_export_arguments, export), Run(add_run_arguments, run))
