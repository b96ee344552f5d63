"""The line that adds a library which an installation lacks."""

import importlib.util

from enginesmith.common.base.errors import StageError


def install_line(extra: str) -> str:
    """The project is on no index, so it is named by its folder."""
    return f'`pip install ".[{extra}]"` in a checkout of enginesmith'


def require_extra(extra: str, module: str, under_bazel: str) -> None:
    if not importlib.util.find_spec(module):
        raise StageError(
            f"This needs {module}, which is not installed: run {install_line(extra)}. "
            f"Under Bazel, {under_bazel}."
        )
