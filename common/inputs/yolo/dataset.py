"""A YOLO dataset's YAML file: its images and its classes. Nothing is downloaded."""

import os
import reprlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import yaml

from enginesmith.common.base.errors import InputError
from enginesmith.common.inputs.images import image_files
from enginesmith.common.inputs.text_file import read_lines, read_text


class Dataset:
    def __init__(self, file: Path) -> None:
        self.file = file
        try:
            # Every value is text, so that a class may be named `no`, `007` or `2024-13-45`.
            content = yaml.load(read_text(file), yaml.BaseLoader)
        except (yaml.YAMLError, RecursionError) as error:
            raise InputError(
                f"{file} is not valid YAML: {' '.join(str(error).split())}."
            ) from error
        given = content.items() if isinstance(content, dict) else ()
        self._content = {key: value for key, value in given if value not in ("", "~", "null")}

    @property
    def names(self) -> dict[int, str]:
        """By each class's number; none if the file lists none."""
        names = self._content.get("names", {})
        try:
            pairs = enumerate(names) if isinstance(names, list) else names.items()
            return {int(number): name.strip() for number, name in pairs}
        except (AttributeError, ValueError) as error:
            raise InputError(
                f"In {self.file}, `names` lists the classes, or numbers them."
            ) from error

    @property
    def keypoint_shape(self) -> tuple[int, int] | None:
        try:
            points, values = map(int, self._content.get("kpt_shape", (0, 0)))
        except (TypeError, ValueError) as error:
            raise InputError(f"In {self.file}, `kpt_shape` is two numbers.") from error
        return (points, values) if points else None

    def images(self, splits: Sequence[str] = ("val", "train")) -> list[Path]:
        """Those of the first of the `splits` that it has."""
        listed = next(filter(None, map(self._content.get, splits)), None)
        entries: list[Any] = listed if isinstance(listed, list) else [listed]
        if not all(isinstance(entry, str) for entry in entries):
            given = f", not as {reprlib.repr(listed)}" if listed else ""
            keys = " or ".join(f"`{split}`" for split in splits)
            raise InputError(f"{self.file} must name its images under {keys}, as paths{given}.")
        files = []
        for found in map(self._found, entries):
            paths = [found]
            if found.suffix.lower() == ".txt":
                paths = [found.parent / portable(line) for line in read_lines(found)]
            files += image_files(paths, recursive=True)
        return files

    def _found(self, entry: str) -> Path:
        """A file is saved in its dataset's folder, beside it, or where the command is run."""
        if not isinstance(stated := self._content.get("path", "."), str):
            raise InputError(
                f"In {self.file}, `path` must be a folder's name, not {reprlib.repr(stated)}."
            )
        root, relative = Path(os.path.expanduser(portable(stated))), portable(entry)  # noqa: PTH111
        roots = self.file.parent / root, self.file.parent.absolute().parent / root, root
        places = [
            base / name for name in (relative, relative.removeprefix("../")) for base in roots
        ]
        if not (found := next(filter(os.path.exists, places), None)):
            raise InputError(
                f"{self.file} names the images {entry!r}, and {places[0]} does not exist."
            )
        return found


def portable(path: str) -> str:
    """A dataset may have been made on Windows."""
    return path.replace("\\", "/")
