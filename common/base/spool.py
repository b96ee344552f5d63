"""Keeps all but the first few sets of arrays on disk, so that memory does not grow with them."""

import os
import pickle
import tempfile
import weakref
from collections.abc import Iterator, Mapping

import numpy as np

from enginesmith.common.base.arrays import Arrays

_IN_MEMORY = 8
_SMALL = 2**12  # Bytes. Its place on the disk would take as much to remember.


class Spool:
    """Its file has no name, and lasts as long as anything that it kept."""

    def __init__(self) -> None:
        self._count, self._file = 0, -1

    def keep(self, arrays: Arrays) -> Arrays:
        """Equal arrays, which may be read from the disk each time that they are asked for."""
        self._count += 1
        if self._count <= _IN_MEMORY or isinstance(arrays, _Spooled):
            return arrays
        if sum(array.nbytes for array in arrays.values()) < _SMALL:
            return arrays
        return _Spooled(self, {name: self._write(array) for name, array in arrays.items()})

    def read(self, start: int, size: int) -> np.ndarray:
        return pickle.loads(os.pread(self._file, size, start))

    def _write(self, array: np.ndarray) -> tuple[int, int]:
        if self._file < 0:
            with tempfile.TemporaryFile() as file:
                self._file = os.dup(file.fileno())
            weakref.finalize(self, os.close, self._file)
        with os.fdopen(self._file, "ab", closefd=False) as end:
            return end.tell(), end.write(pickle.dumps(array))


class _Spooled(Mapping[str, np.ndarray]):
    def __init__(self, spool: Spool, places: Mapping[str, tuple[int, int]]) -> None:
        self._spool, self._places = spool, places

    def __getitem__(self, name: str) -> np.ndarray:
        return self._spool.read(*self._places[name])

    def __iter__(self) -> Iterator[str]:
        return iter(self._places)

    def __len__(self) -> int:
        return len(self._places)
