"""Reads `--samples`, and checks them against a graph's inputs."""

import contextlib
import dataclasses
import io
import zipfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np

from enginesmith.common.base import progress
from enginesmith.common.base.arrays import Arrays, Sample, TensorSpec
from enginesmith.common.base.errors import InputError
from enginesmith.common.base.spool import Spool

LABEL_KEYS = ("labels", "label")  # An array of this name that is no input holds the right answers.


def read_samples(paths: Sequence[Path], inputs: Mapping[str, TensorSpec] | None) -> list[Sample]:
    """Samples from `.npz` files, folders of them, and Polygraphy's input JSON."""
    read = (sample for path in paths for sample in _read(path))
    samples = spooled(read if inputs is None else (fitted(sample, inputs) for sample in read))
    if not samples:
        where = f" in {', '.join(map(str, paths))}" if paths else ""
        keys = ", ".join(
            f"{n}=..." if n.isidentifier() else f"**{{{n!r}: ...}}" for n in inputs or ()
        )
        raise InputError(
            f"There are no samples{where}. Save a few real inputs, one to a file, with "
            f"numpy.savez('samples/0.npz', {keys or 'NAME=...'}), and give --samples samples/."
            + "".join(f"\n  {name}: {spec}" for name, spec in (inputs or {}).items())
        )
    return samples


def spooled(samples: Iterable[Sample]) -> list[Sample]:
    spool = Spool()
    return [dataclasses.replace(sample, inputs=spool.keep(sample.inputs)) for sample in samples]


def fitted(sample: Sample, inputs: Mapping[str, TensorSpec]) -> Sample:
    """The sample with exactly `inputs`, or an error that says how it does not fit."""
    arrays = {}
    for name, spec in inputs.items():
        if name not in sample.inputs:
            has = ", ".join(sample.inputs) or "nothing"
            raise InputError(f"{sample.name} is missing the input {name!r}; it has {has}.")
        array = _as_saved(sample.inputs[name], spec.dtype)
        subject = f"In {sample.name}, the input {name!r}"
        if array.dtype.newbyteorder("=") != spec.dtype:
            raise InputError(f"{subject} has type {array.dtype}; the model takes {spec}.")
        if not spec.admits(array.shape):
            raise InputError(f"{subject} has shape {array.shape}; the model takes {spec}.")
        arrays[name] = np.asarray(array, spec.dtype, order="C")
    unused = sample.inputs.keys() - inputs.keys()
    labels = next((sample.inputs[key] for key in LABEL_KEYS if key in unused), sample.labels)
    if unused := unused.difference(LABEL_KEYS):
        progress.note(f"{sample.name}: the model has no input {', '.join(sorted(unused))}.")
    return Sample(sample.name, arrays, labels)


def _as_saved(array: np.ndarray, wanted: np.dtype) -> np.ndarray:
    """An .npz file holds strings at a fixed width, and bfloat16 and its like as bare bytes."""
    if wanted.kind == "O" and array.dtype.kind in "SU":
        return (np.strings.decode(array) if array.dtype.kind == "S" else array).astype(object)
    is_bare = array.dtype.type is np.void and array.itemsize == wanted.itemsize
    return array.view(wanted) if is_bare and wanted.isbuiltin != 1 else array


def reshaped(sample: Sample, shapes: Mapping[str, Sequence[int]]) -> Sample:
    """The sample cut, or repeated, to other sizes, so that its values stay realistic."""
    inputs = dict(sample.inputs)
    for name, shape in shapes.items():
        for axis, side in enumerate(shape):
            inputs[name] = inputs[name].take(range(side), axis, mode="wrap")
    sizes = ", ".join(dict.fromkeys("x".join(map(str, shape)) for shape in shapes.values()))
    return Sample(f"{sample.name} at {sizes}", inputs)


def _read(path: Path) -> Iterator[Sample]:
    if path.is_dir():
        for child in sorted(path.iterdir()):
            if child.suffix.lower() == ".npz" and not child.name.startswith("."):
                yield from _read(child)
        return
    try:
        if path.suffix.lower() == ".json":
            for index, arrays in enumerate(_polygraphy_inputs(path.read_bytes())):
                yield Sample(f"{path}[{index}]", arrays)
        else:
            with zipfile.ZipFile(path), np.load(path, allow_pickle=False) as archive:
                yield Sample(str(path), {key: np.asarray(archive[key]) for key in archive})
    except OSError as error:
        raise InputError(f"Cannot read the samples in {path}: {error.strerror}.") from error
    except Exception as error:  # Each of these libraries has its own errors for a damaged file.
        raise InputError(
            f"{path} is neither an .npz file nor Polygraphy's input JSON: {error}."
        ) from error


def _polygraphy_inputs(text: bytes) -> list[Arrays]:
    from polygraphy.json import from_json

    with contextlib.redirect_stdout(io.StringIO()):  # It prints what it raises.
        feeds = from_json(text)
    if not isinstance(feeds, list) or not all(isinstance(feed, dict) for feed in feeds):
        raise ValueError("it is not a list of named arrays")
    return [{name: np.asarray(array) for name, array in feed.items()} for feed in feeds]
