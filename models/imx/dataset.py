"""Finds the photos that `--images` or a dataset's YAML file names."""

import os
import reprlib
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import yaml

from enginesmith.common.base.errors import InputError
from enginesmith.common.inputs.images import image_files
from enginesmith.common.inputs.text_file import read_lines, read_text


def photo_files(paths: Iterable[Path]) -> list[Path]:
    """Folders are searched all the way down, since a classifier's have one for each class."""
    return image_files(paths, recursive=True)


def dataset_files(file: Path) -> list[Path]:
    """The `val` images of a YOLO dataset, or else its `train` ones. Nothing is downloaded."""
    try:
        content = yaml.safe_load(read_text(file))
    except (yaml.YAMLError, RecursionError, ValueError) as error:  # Such as the date 2024-13-45
        raise InputError(f"{file} is not valid YAML: {' '.join(str(error).split())}.") from error
    listed = isinstance(content, dict) and (content.get("val") or content.get("train"))
    entries: list[Any] = listed if isinstance(listed, list) else [listed]
    if not all(isinstance(entry, str) for entry in entries):
        given = f", not as {reprlib.repr(listed)}" * bool(listed)
        raise InputError(f"{file} must name its images under `val` or `train`, as paths{given}.")
    if not isinstance(stated := content.get("path") or ".", str | int):
        raise InputError(f"In {file}, `path` must be a folder's name, not {reprlib.repr(stated)}.")
    # A file is saved in its dataset's folder, beside it, or where the command is run.
    root = Path(os.path.expanduser(_portable(str(stated))))  # noqa: PTH111
    roots = file.parent / root, file.parent.absolute().parent / root, root
    files = []
    for entry in entries:
        relative = _portable(entry)
        places = [
            base / name for name in (relative, relative.removeprefix("../")) for base in roots
        ]
        if not (found := next(filter(os.path.exists, places), None)):
            raise InputError(f"{file} names the images {entry!r}, and {places[0]} does not exist.")
        if found.suffix.lower() == ".txt":
            files += photo_files([found.parent / _portable(line) for line in read_lines(found)])
        else:
            files += photo_files([found])
    return files


def _portable(path: str) -> str:
    """A dataset may have been made on Windows."""
    return path.replace("\\", "/")
