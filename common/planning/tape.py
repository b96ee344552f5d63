"""Records a run of a graph, and gives its steps back last first, with their tensors.

A long run is cut into segments. Only the tensors that are alive at a cut are stored, and the
others are computed again when their segment's turn comes. That is gradient checkpointing.
"""

import contextlib
import tempfile
import weakref
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
import onnx_ir as ir

from enginesmith.common.graph.chance import is_random
from enginesmith.common.graph.files import subgraphs
from enginesmith.common.runners.kernels import Kernel

_IN_MEMORY = 2**28  # Bytes of tensors. The rest wait in a file, so that depth costs no memory.
# A segment writes at least so many bytes, and its cut then stores at most a 32nd of them. A
# segment of twice the length may store four times as much, which keeps the disk's peak least.
_SEGMENT, _STORED = 2**31, 1 / 32


@dataclass(eq=False)
class Tensor:
    """One array, whichever values it stands for in a Loop or an If."""

    read: Callable[[], Any]


class Entry(NamedTuple):
    node: ir.Node
    given: list[Tensor]
    made: list[Tensor]
    compute: Kernel


class Tape(contextlib.ExitStack):
    def __init__(self, folder: Path | None) -> None:
        """Its files are in `folder`, and have no name there."""
        super().__init__()
        self._folder = folder
        self._store = _Store(self.enter_context(tempfile.TemporaryFile(dir=folder)))  # noqa: SIM115
        self._segments: list[list[Entry]] = [[]]
        self._written = 0
        self._known: dict[int, tuple[weakref.ref[np.ndarray], Tensor]] = {}
        self._unstored = weakref.WeakValueDictionary[Tensor, np.ndarray]()

    def note(self, node: ir.Node, arguments: list[Any], compute: Kernel) -> list[Any]:
        """The interpreter's hook."""
        if subgraphs(node):  # The nodes inside it are noted.
            return compute(arguments)
        self._cut_if_due()
        # The first segment may be the only one, and a random node would not repeat itself.
        repeats = len(self._segments) > 1 and not is_random(node)
        given = [self._tensor(*pair, False) for pair in zip(node.inputs, arguments, strict=True)]
        results = compute(arguments)
        made = [self._tensor(*pair, repeats) for pair in zip(node.outputs, results, strict=True)]
        self._segments[-1].append(Entry(node, given, made, compute))
        return results

    def rewind(self) -> Iterator[Entry]:
        """An entry's tensors can be read until the next one is asked for."""
        self._known.clear()
        while self._segments:
            segment = self._segments.pop()
            with tempfile.TemporaryFile(dir=self._folder) as file:
                store = _Store(file)
                for entry in segment:
                    _compute_again(entry, store)
                while segment:
                    yield segment.pop()

    def _cut_if_due(self) -> None:
        if self._written < _SEGMENT:
            return
        alive = dict(self._unstored)
        if sum(array.nbytes for array in alive.values()) <= _STORED * self._written**2 / _SEGMENT:
            for tensor, array in alive.items():
                tensor.read = self._store.put(array)
            self._unstored.clear()
            self._segments.append([])
            self._written = 0

    def _tensor(self, value: ir.Value | None, array: Any, repeats: bool) -> Tensor:
        if value is None or value.is_initializer() or not has_gradient(array):
            return Tensor(lambda: array)
        if (known := self._known.get(id(array))) and known[0]() is array:
            return known[1]
        self._written += array.nbytes
        tensor = Tensor(_not_stored if repeats else self._store.put(array))
        if repeats:
            self._unstored[tensor] = array
        self._known[id(array)] = weakref.ref(array), tensor
        return tensor


class _Store:
    def __init__(self, file: IO[bytes]) -> None:
        self._file, self._held = file, 0

    def put(self, array: np.ndarray) -> Callable[[], np.ndarray]:
        """Returns what reads it back."""
        self._held += array.nbytes
        if self._held <= _IN_MEMORY or not array.size:
            return lambda: array
        offset, shape = self._file.seek(0, 2), array.shape
        self._file.write(np.ascontiguousarray(array).data)
        self._file.flush()
        return lambda: np.asarray(np.memmap(self._file, np.float32, "r", offset, shape))


def has_gradient(array: Any) -> bool:
    return isinstance(array, np.ndarray) and array.dtype == np.float32


def _compute_again(entry: Entry, store: _Store) -> None:
    if any(tensor.read is _not_stored for tensor in entry.made):
        results = entry.compute([tensor.read() for tensor in entry.given])
        for tensor, array in zip(entry.made, results, strict=True):
            if tensor.read is _not_stored:
                tensor.read = store.put(array)


def _not_stored() -> Any:
    raise AssertionError("A tensor was read before its segment was computed again.")
