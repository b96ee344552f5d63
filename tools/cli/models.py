"""The command table: adding a model means a folder under `models/` and a line here."""

import argparse
import importlib
from collections.abc import Iterator, Sequence

from enginesmith.models.pipeline.command import ModelCommand

# Name to its folder, what `export` makes of it, and what `run` shows.
MODELS = {
    "stereo": ("stereo", "Fast-FoundationStereo depth", "disparity, depth and a point cloud"),
    "sharp": ("sharp", "SHARP, a photo to 3-D Gaussians", "a Gaussian splat and its preview"),
    "doclayout": ("doclayout", "PP-DocLayoutV3 page layout", "regions, in reading order"),
    "hf": ("hf", "any Hugging Face model", "labels, text, boxes or a vector"),
    "yolo": ("yolo", "YOLOv8, YOLO11 or YOLO26", "objects or classes, in photos and video"),
    "imx": ("imx", "YOLO or a classifier, for Sony's IMX500", "the quantised model's result"),
    "torch": ("custom", "your own recipe, FILE.py:FUNCTION", "its results, in photos and video"),
}


def model_parsers(
    parser: argparse.ArgumentParser, argv: Sequence[str], command: str
) -> Iterator[tuple[argparse.ArgumentParser, ModelCommand]]:
    """Lists every model, and yields the one that `argv` names, so that no other is imported."""
    choices = parser.add_subparsers(required=True, metavar="MODEL")
    words = [word for word in argv if not word.startswith("-")][:2]
    for name, (folder, exported, shown) in MODELS.items():
        text = exported if command == "export" else shown
        choice = choices.add_parser(name, help=text, description=text, allow_abbrev=False)
        if words == [command, name]:
            yield choice, importlib.import_module(f"enginesmith.models.{folder}.command").COMMAND
