"""The libraries that an installation may lack, and the line that adds each."""

import importlib.util

from enginesmith.common.errors import StageError

# An extra of the wheel to the modules that it brings, and the way to it under Bazel.
_EXTRAS = {
    "imx": (
        ("model_compression_toolkit", "edgemdt_tpc", "edgemdt_cl"),
        "use the target //models/imx:export",
    ),
    "yolo": (("ultralytics",), "use the target //models/imx:export, without --config=no-agpl"),
}


def install_line(extra: str) -> str:
    """The project is on no index, so it is named by its folder."""
    return f'`pip install ".[{extra}]"` in a checkout of enginesmith'


def missing_module(extra: str) -> str | None:
    return next((name for name in _EXTRAS[extra][0] if not importlib.util.find_spec(name)), None)


def how_to_get(extra: str) -> str:
    return f"run {install_line(extra)}; under Bazel, {_EXTRAS[extra][1]}"


def require_extra(extra: str) -> None:
    if name := missing_module(extra):
        raise StageError(f"This needs {name}, which is not installed: {how_to_get(extra)}.")
