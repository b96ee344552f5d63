"""Test vectors: inputs, the reference's results and the limits, stored with a set.

A file is a zip of NumPy arrays with an `index.json`. It holds no code.
"""

import contextlib
import dataclasses
import json
import zipfile
import zlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

import ml_dtypes  # noqa: F401 - It gives NumPy the name bfloat16.
import numpy as np

from enginesmith.common.base.arrays import Arrays, Sample
from enginesmith.common.base.errors import InputError
from enginesmith.common.base.fields import parsed
from enginesmith.common.inputs.json_file import require_format

FORMAT, VERSION = "enginesmith.vectors", 1
# By role. The second has all that comes from the user's samples, and the first nothing of it.
# They are not `.npz`, so that a set written among samples is never read as more of them.
ENDINGS = {"vectors": ".vectors.zip", "samples": ".samples.zip"}
Strictness = Literal["fp32", "fp16", "quantized"]
# A metric is the model kind's, the relative error, that of unread outputs, or an accuracy's drop.
Source = Literal["kind", "relative", "others", "accuracy"]
MADE_UP = ("probe", "noise")  # The uses of the vectors that are unlike the samples
_INDEX = "index.json"
_PIECES, _PIECE = 8, 2**15
Places = dict[str, tuple[str, str]]  # An array's name to its member of the zip, and its type


@dataclass(frozen=True)
class StoredMetric:
    name: str
    limit: float
    source: Source
    predicted: float | None = None  # By the emulation, on these vectors
    output: str | None = None  # An accuracy's


@dataclass(frozen=True)
class Vector:
    name: str
    use: Literal["sample", "end", "probe", "noise"]
    inputs: Places
    expected: Places | None  # None if that was too large; the FP32 graph then gives it.
    labels: Places = field(default_factory=dict)
    limits: dict[str, float] = field(default_factory=dict)  # A narrow file's, if it has its own


@dataclass
class Suite:
    """The vectors of one graph, or of a chain."""

    vectors: list[Vector] = field(default_factory=list)
    exact: list[StoredMetric] = field(default_factory=list)  # For a file in FP32 throughout
    rounded: list[StoredMetric] = field(default_factory=list)
    strictness: Strictness = "fp16"  # Of `rounded`
    settings: dict[str, Any] = field(default_factory=dict)  # For the kind's metrics
    arrays: Places = field(default_factory=dict)  # More of those
    not_stored: list[str] = field(default_factory=list)


@dataclass
class Index:
    graphs: dict[str, Suite] = field(default_factory=dict)
    chain: Suite | None = None


class VectorWriter:
    """Equal content gives an equal file."""

    def __init__(self, archive: zipfile.ZipFile) -> None:
        self.index, self._archive = Index(), archive

    @property
    def size(self) -> int:
        return sum(member.compress_size for member in self._archive.infolist())

    def put(self, arrays: Arrays) -> Places:
        places = {}
        for name, array in arrays.items():
            places[name] = f"{len(self._archive.infolist())}.npy", array.dtype.name
            with self._archive.open(_member(places[name][0]), "w", force_zip64=True) as file:
                np.save(file, _plain(array))
        return places


@contextlib.contextmanager
def writing(path: Path) -> Iterator[VectorWriter]:
    with zipfile.ZipFile(path, "w") as archive:
        yield (writer := VectorWriter(archive))
        content = {"format": FORMAT, "version": VERSION, **dataclasses.asdict(writer.index)}
        archive.writestr(_member(_INDEX), json.dumps(content, indent=1))


class VectorFile:
    """An array is read each time that it is asked for."""

    def __init__(self, path: Path) -> None:
        self.path = path
        with self._reading() as archive:
            require_format(content := json.loads(archive.read(_INDEX)), path, FORMAT, VERSION)
            self.index = parsed(Index, content, path)

    def get(self, places: Places) -> dict[str, np.ndarray]:
        with self._reading() as archive:
            stored = {n: np.load(archive.open(member)) for n, (member, _) in places.items()}
        return {name: _typed(array, places[name][1]) for name, array in stored.items()}

    def sample(self, vector: Vector) -> Sample:
        return Sample(vector.name, self.get(vector.inputs), self.get(vector.labels).get("labels"))

    @contextlib.contextmanager
    def _reading(self) -> Iterator[zipfile.ZipFile]:
        try:
            with zipfile.ZipFile(self.path) as archive:
                yield archive
        except (KeyError, OSError, ValueError, zipfile.BadZipFile) as error:
            raise InputError(f"The test vectors {self.path} cannot be read: {error}") from error


def packed_size(groups: Sequence[Mapping[str, np.ndarray]]) -> int:
    """About what the arrays will take in a file, from a piece of each."""
    size = 0.0
    for array in (array for arrays in groups for array in arrays.values()):
        flat = np.ravel(_plain(array))
        starts = range(0, len(flat), max(len(flat) // _PIECES, _PIECE))
        piece = b"".join(flat[start : start + _PIECE].tobytes() for start in starts)
        size += flat.nbytes * len(zlib.compress(piece, 1)) / max(len(piece), 1)
    return int(size)


def _member(name: str) -> zipfile.ZipInfo:
    member = zipfile.ZipInfo(name)
    member.compress_type = zipfile.ZIP_DEFLATED
    return member


def _plain(array: np.ndarray) -> np.ndarray:
    """In a type that NumPy stores with no pickle: strings at a fixed width, bfloat16 as bits."""
    if array.dtype == object:
        return array.astype(str)
    return array.view(f"u{array.itemsize}") if array.dtype.isbuiltin == 2 else array


def _typed(array: np.ndarray, name: str) -> np.ndarray:
    if array.dtype.kind in "SU":
        return array.astype(object) if name == "object" else array
    return array.view(name)
