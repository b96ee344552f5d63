"""Paths as the user means them."""

import os
from pathlib import Path


def enter_users_folder() -> None:
    """Makes relative paths relative to where the user stands, which `bazel run` has left."""
    os.chdir(os.environ.get("BUILD_WORKING_DIRECTORY", Path.cwd()))


def stays_inside(name: str) -> bool:
    """Whether it names a file in a folder, or in one folder below that."""
    parts = name.split("/")
    return len(parts) <= 2 and not {"", ".", ".."} & set(parts)


def files_below(folder: Path) -> list[str]:
    return sorted(str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file())
