"""The flags of `export imx`, named as Ultralytics names its settings, and of `run imx`."""

from __future__ import annotations

import argparse
from pathlib import Path
from typing import TYPE_CHECKING, Any

from enginesmith.common.base.errors import InputError
from enginesmith.common.base.extras import require_extra
from enginesmith.models.imx.options import SUPPRESSION, ImxOptions, Normalisation
from enginesmith.models.pipeline.command import PATHS, ModelCommand, OwnExport, Run, add_limit
from enginesmith.models.pipeline.vision import flags

if TYPE_CHECKING:
    from enginesmith.common.report.report import Report

_GPTQ_STEPS = 1000


def add_export_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    kinds = "a YOLO .pt file, a timm or Hugging Face classifier, or FILE.py:FUNCTION"
    add("-m", "--model", required=True, help=kinds)
    photos = parser.add_mutually_exclusive_group().add_argument
    photos("--images", **PATHS, help="photos, or folders; one in four is kept for the gate")
    photos("--data", type=Path, metavar="DATASET.yaml", help="take them from a YOLO dataset")
    add("-o", "--output", type=Path, default=ImxOptions.output, metavar="DIR", help="(%(default)s)")
    flags.add_size(add)
    numbers: dict[str, Any] = {"type": float, "nargs": "+", "metavar": "X"}
    add("--mean", **numbers, help="what a recipe's samples have had subtracted, from RGB in 0..1")
    add("--std", **numbers, help="what they were then divided by")
    flags.add_suppression(add, SUPPRESSION)
    add("--gptq", action="store_true", help="train the rounding, which is slow on a CPU")
    add("--gptq-steps", type=int, metavar="N", help=f"for so many batches ({_GPTQ_STEPS})")
    add("--until", choices=("onnx", "package"), default="package", help="onnx skips the converter")
    add_limit(add)


def export(args: argparse.Namespace) -> Report:
    options = _options(args)
    from enginesmith.common.inputs.images import image_files
    from enginesmith.common.inputs.yolo.dataset import Dataset
    from enginesmith.models.imx.converter import Converter

    files = Dataset(args.data).images() if args.data else image_files(args.images, recursive=True)
    require_extra("imx", "model_compression_toolkit", "use //models/imx:export")
    sony = Converter.find() if args.until == "package" else None
    from enginesmith.models.imx.pipeline import ImxPipeline

    return ImxPipeline(options, files, sony).run()


def _options(args: argparse.Namespace) -> ImxOptions:
    if args.gptq_steps is not None and (not args.gptq or args.gptq_steps < 1):
        raise InputError("--gptq-steps is a positive number, and needs --gptq.")
    is_stated = args.mean or args.std
    return ImxOptions(
        model=args.model,
        output=args.output,
        size=flags.size_of(args),
        suppression=flags.suppression_of(args, SUPPRESSION),
        gptq_steps=(args.gptq_steps or _GPTQ_STEPS) * args.gptq,
        limits=dict(args.limit),
        command=args.command_line,
        normalisation=Normalisation(args.mean or [0], args.std or [1]) if is_stated else None,
    )


def run(args: argparse.Namespace, folder: Path) -> list[str]:
    from enginesmith.models.imx.kind import KIND
    from enginesmith.models.pipeline.vision.run import run_vision

    path = args.artifact
    if len(graphs := sorted(path.glob("*.onnx")) if path.is_dir() else [path]) != 1:
        raise InputError(f"{path} has {len(graphs)} ONNX files. Give NAME_imx.onnx, or its folder.")
    return run_vision(graphs[0], [KIND], args.photos, folder, args.threshold, "_imx")


COMMAND = ModelCommand(OwnExport(add_export_arguments, export), Run(flags.add_photos, run))
