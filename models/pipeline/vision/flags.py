"""The flags that the commands of vision models share."""

from __future__ import annotations

import dataclasses
from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from enginesmith.common.base.errors import InputError
from enginesmith.common.base.limits import USUAL_IMAGES
from enginesmith.models.pipeline.command import PATHS, score_flag

if TYPE_CHECKING:
    from enginesmith.common.vision.camera import Camera
    from enginesmith.common.vision.suppression import Suppression


def add_camera(parser: ArgumentParser) -> None:
    add = parser.add_argument_group("a camera's bytes as the input").add_argument
    add("--camera", metavar="WxH", help="the frames' size; the graph does the preprocessing")
    add("--pixels", type=str.lower, metavar="rgb|bgr|grey|nv12", help="their format (rgb)")


def camera_of(args: Namespace) -> Camera | None:
    from enginesmith.common.vision.camera import Camera

    return Camera.parsed(args.camera, args.pixels)


def add_samples(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("--images", **PATHS, help="photos, or folders of them, as the samples")
    text = "labelled data, as for `eval`: for the samples, and for a limit such as map_loss"
    add("--data", type=Path, help=text)
    add("--max-images", type=int, metavar="N", help=f"the most samples ({USUAL_IMAGES})")
    add_camera(parser)


def recipe_fields(args: Namespace) -> dict[str, Any]:
    """What the flags of `add_samples` change in a recipe."""
    from enginesmith.common.evaluation.accuracy import Data
    from enginesmith.common.evaluation.tasks import training_photos

    fields = {"camera": camera_of(args), "max_images": args.max_images}
    if args.images or args.data:
        fields["images"] = args.images or training_photos(args.data)
    if args.data:
        fields["data"] = Data(args.data, args.images[0] if len(args.images) == 1 else None)
    return {name: value for name, value in fields.items() if value is not None}


def add_size(add: Callable[..., object]) -> None:
    add("--imgsz", type=int, nargs="+", metavar="PIXELS", help="a side, or height and width")


def size_of(args: Namespace) -> tuple[int, int] | None:
    if args.imgsz and len(args.imgsz) > 2:
        raise InputError("--imgsz takes one side, or a height and a width.")
    return (args.imgsz[0], args.imgsz[-1]) if args.imgsz else None


def add_suppression(add: Callable[..., object], usual: Suppression) -> None:
    add("--conf", type=float, help=f"the least score that is reported ({usual.conf})")
    add("--iou", type=float, help=f"the overlap at which a box is suppressed ({usual.iou})")
    add("--max-det", "--max_det", type=int, help=f"the most detections ({usual.max_det})")


def suppression_of(args: Namespace, usual: Suppression) -> Suppression | None:
    """None if none of its flags is given."""
    given = {key: value for key in vars(usual) if (value := getattr(args, key)) is not None}
    return dataclasses.replace(usual, **given) if given else None


def add_photos(parser: ArgumentParser) -> None:
    """For `run`."""
    add = parser.add_argument
    add("photos", type=Path, nargs="+", metavar="INPUT", help="files, or folders of them")
    add("--threshold", type=score_flag, help="the least score of an object that is shown (0.25)")


def run(args: Namespace, folder: Path) -> list[str]:
    from enginesmith.models.pipeline.vision.kind import vision_kind
    from enginesmith.models.pipeline.vision.run import run_vision

    kinds = vision_kind("vision"), vision_kind("yolo")
    return run_vision(args.artifact, kinds, args.photos, folder, args.threshold)
