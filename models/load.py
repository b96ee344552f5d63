"""`enginesmith.load`: the runtime, with the built-in models that are installed."""

import functools
import importlib
import importlib.util
import os
from pathlib import Path
from typing import Literal

from enginesmith.common.base.errors import InputError
from enginesmith.common.base.extras import naming_missing_libraries
from enginesmith.runtime.building import open_with_engines
from enginesmith.runtime.kinds import Kind
from enginesmith.runtime.load import is_report, open_model
from enginesmith.runtime.model import Model

_MODELS = ("imx", "hf", "stereo", "sharp", "doclayout", "yolo", "custom")


def load(
    path: str | os.PathLike[str], device: Literal["cpu", "cuda"] | None = None, build: bool = False
) -> Model:
    """Loads `STEM.report.json`, an `.onnx` file or an `.engine`.

    From a report it checks every file's digest, and takes the best that passes here: an engine,
    else a graph on CUDA, else the FP32 graph on the CPU. A file that has not run on this machine
    is first tried on the set's test vectors. The model says which it took.
    Of several graphs it is the last, and its `graphs` are all of them.

    Args:
        path: The file.
        device: If it is given, it is used or the call fails.
        build: If no engine of the set passes on this GPU, one is built first.

    Raises:
        InputError: The file cannot be used.
        StageError: A file has changed since its gates, or none passes on the device.
        GateError: The engine that was built fails its test vectors.
    """
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"load takes the path of a report or a file, not a {type(path).__name__}.")
    if build and (device not in (None, "cuda") or not is_report(Path(path))):
        raise InputError("build=True is for a report, and for a GPU.")
    with naming_missing_libraries():
        if build:
            return open_with_engines(Path(path), device, kinds())
        return open_model(Path(path), device, kinds=kinds())


@functools.cache
def kinds() -> list[Kind]:
    """A Bazel target has only the models that it depends on."""
    packages = filter(importlib.util.find_spec, (f"enginesmith.models.{name}" for name in _MODELS))
    return [importlib.import_module(f"{package}.kind").KIND for package in packages]
