"""From a report, a graph or an engine to a model that runs."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import Literal

from enginesmith.common.base.errors import EnginesmithError, InputError, StageError
from enginesmith.common.base.extras import naming_missing_libraries
from enginesmith.runtime.model import Model
from enginesmith.runtime.opening import open_engine, open_graph
from enginesmith.runtime.verified import FileSet
from enginesmith.trt import machine
from enginesmith.trt.engine_file import is_engine


def load(path: str | os.PathLike[str], device: Literal["cpu", "cuda"] | None = None) -> Model:
    """Loads `STEM.report.json`, an `.onnx` file or an `.engine`.

    From a report it checks every file's digest, and takes the best that runs here: the engine,
    else the narrow graph on CUDA, else the FP32 graph on the CPU. The model says which it took.
    Of several graphs it is the last, and its `graphs` are all of them.

    Args:
        path: The file.
        device: If it is given, it is used or the call fails.

    Raises:
        InputError: The file cannot be used.
        StageError: A file has changed since its gates, or none runs on the device.
    """
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"load takes the path of a report or a file, not a {type(path).__name__}.")
    with naming_missing_libraries():
        return open_model(Path(path), device)


def open_model(path: Path, device: str | None = None, backend: str = "auto") -> Model:
    """`backend` is for an engine."""
    if device not in (None, "cpu", "cuda"):
        raise InputError(f"The device is 'cpu' or 'cuda', not {device!r}.")
    if not is_report(path):
        return _best(path, None, device, backend)
    files = FileSet.read(path)
    files.require_unchanged(file for file in files.files if file.exists() or files.needs(file))
    models = {n: _best(path, part, device, backend) for n, part in files.parts.items()}
    name, last = models.popitem()
    return last.after(models, name)


def _best(path: Path, files: FileSet | None, device: str | None, backend: str) -> Model:
    if files:
        choices = list(_choices(files))
    elif is_engine(path):
        choices = [(path, "cuda")]
    else:  # With no GPU, there is nothing to explain about CUDA.
        choices = [(path, "cuda")] * bool(device or machine.gpus()) + [(path, "cpu")]
    if not (choices := [choice for choice in choices if device in (None, choice[1])]):
        raise InputError(f"{path} has nothing that runs on {device}: an engine needs a GPU.")
    notes: list[str] = []
    for index, (file, where) in enumerate(choices, 1):
        try:
            if is_engine(file):
                claims = (files.report.narrow_contract() or files.contract()) if files else None
                model = open_engine(file, backend, claims)
            else:
                model = open_graph(file, where)
        except EnginesmithError as error:
            if index == len(choices) and not (files and notes):
                raise
            notes.append(f"Passed over {file.name} on {where}: {error}")
            continue
        model.notes = [*notes, *_unverified(files, model), *model.notes]
        return model
    raise StageError(
        "\n  ".join([f"No file of {path} runs on {device or 'this machine'}.", *notes])
    )


def is_report(path: Path) -> bool:
    return path.suffix.lower() == ".json"


def _choices(files: FileSet) -> Iterator[tuple[Path, str]]:
    """A robot may have been given only some of the files."""
    fp32, narrow = files.fp32, files.narrow
    if fp32 and narrow and not (fp32.exists() and narrow.exists()):
        fp32, narrow = (fp32, None) if fp32.exists() else (None, narrow)
    # The CUDA provider lacks some of the other formats' kernels, and FP32 there beats a CPU.
    second = fp32 if narrow and files.precision != "fp16" else None
    on_cuda = files.engine, narrow or fp32, second
    yield from ((file, "cuda") for file in on_cuda if file)
    yield from ((file, "cpu") for file in [fp32 or narrow] if file)


def _unverified(files: FileSet | None, model: Model) -> Iterator[str]:
    if files is None:
        return
    gate = {files.engine: "engine", files.narrow: files.precision}.get(model.path, "onnx")
    for skipped in (g for g in files.report.gates if (g.name, g.status) == (gate, "not run")):
        yield f"Its gate never ran: {skipped.compares} ({skipped.reason})."
