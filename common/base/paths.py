"""Paths as the user means them."""

import os
from pathlib import Path


def enter_users_folder() -> None:
    """Makes relative paths relative to where the user stands, which `bazel run` has left."""
    os.chdir(os.environ.get("BUILD_WORKING_DIRECTORY", Path.cwd()))
