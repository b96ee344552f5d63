"""Runs a graph, and sends a random vector back from its outputs.

The square of a gradient times a tensor's error is then, on average, that of the relative error
which it causes in the outputs. One such pass serves every node.
"""

import tempfile
import weakref
from collections.abc import Iterator
from dataclasses import dataclass
from typing import IO, Any

import numpy as np
import onnx_ir as ir

from enginesmith.common.gates.gate import Case
from enginesmith.common.gates.scales import Scales
from enginesmith.common.graph.choices import deciding
from enginesmith.common.graph.files import subgraphs
from enginesmith.common.planning.gradients import Step, pulled_back
from enginesmith.common.runners.interpreter import Interpreter
from enginesmith.common.runners.kernels import Kernel

_IN_MEMORY = 2**28  # Bytes of tensors. The rest wait in a file, so that depth costs no memory.

Gradients = dict[int, np.ndarray]  # By their place among a node's results, or its inputs


@dataclass(frozen=True, eq=False)
class _Tensor:
    """One array, whichever values it stands for in a Loop or an If."""

    content: Any  # Or only its shape and type, with its place in the file
    offset: int | None = None


class _Tape:
    def __init__(self, file: IO[bytes]) -> None:
        self.steps: list[tuple[ir.Node, list[_Tensor], list[_Tensor], Kernel]] = []
        self._file, self._held = file, 0
        self._known: dict[int, tuple[weakref.ref[np.ndarray], _Tensor]] = {}

    def note(self, node: ir.Node, arguments: list[Any], compute: Kernel) -> list[Any]:
        results = compute(arguments)
        if not subgraphs(node):  # The nodes inside it have been noted.
            given = list(map(self._kept, node.inputs, arguments))
            self.steps.append((node, given, list(map(self._kept, node.outputs, results)), compute))
        return results

    def read(self, tensor: _Tensor) -> Any:
        if tensor.offset is None:
            return tensor.content
        like = tensor.content
        return np.asarray(np.memmap(self._file, like.dtype, "r", tensor.offset, like.shape))

    def _kept(self, value: ir.Value | None, array: Any) -> _Tensor:
        if value is None or value.is_initializer() or not _has_gradient(array):
            return _Tensor(array)
        if (known := self._known.get(id(array))) and known[0]() is array:
            return known[1]
        self._held += array.nbytes
        tensor = _Tensor(array)
        if self._held > _IN_MEMORY and array.size:
            tensor = _Tensor(np.broadcast_to(np.float32(0), array.shape), self._file.seek(0, 2))
            self._file.write(np.ascontiguousarray(array).data)
        self._known[id(array)] = weakref.ref(array), tensor
        return tensor


def backward(
    run: Interpreter, case: Case, seed: int
) -> Iterator[tuple[Step, Gradients, Gradients]]:
    """Each step that the outputs depend on, last first, with the gradients after and before it."""
    chance, deciders = np.random.default_rng(seed), deciding(run.model)
    found: dict[_Tensor, np.ndarray] = {}

    def add(tensor: _Tensor, gradient: np.ndarray) -> None:
        found[tensor] = _sum(found.get(tensor), gradient)

    with tempfile.TemporaryFile() as file:
        run(case.sample.inputs, (tape := _Tape(file)).note)
        file.flush()
        while tape.steps:
            node, given, made, compute = tape.steps.pop()
            arguments, results = ([tape.read(t) for t in side] for side in (given, made))
            for value, tensor, array in zip(node.outputs, made, results, strict=True):
                # What a Loop stacks is lost to the tape, and so stands in for an output.
                is_end = value.graph is run.model.graph or tensor not in found
                if value.is_graph_output() and is_end and _has_gradient(array):
                    add(tensor, _random_vector(chance, array, case.scales, str(value.name)))
            after = {i: found.pop(tensor) for i, tensor in enumerate(made) if tensor in found}
            step, before = Step(node, arguments, results, compute, run.model.opset_imports), {}
            for index, source in enumerate(node.inputs if after or node in deciders else ()):
                if source and not source.is_initializer() and _has_gradient(arguments[index]):
                    if node in deciders:  # Its choice has no gradient, so what it reads counts.
                        before[index] = _random_vector(chance, arguments[index])
                    if after:
                        before[index] = _sum(before.get(index), pulled_back(step, index, after))
                    add(given[index], before[index])
            yield step, after, before


def _random_vector(
    chance: np.random.Generator, array: np.ndarray, scales: Scales | None = None, name: str = ""
) -> np.ndarray:
    """Of 1 and -1, over the norm of each part that the gates judge apart."""
    finite, weights = np.where(np.isfinite(array), array, 0), np.zeros(array.shape, np.float32)
    for part, least in (scales or Scales()).parts(name, array.shape):
        size = max(float(np.linalg.norm(finite[part].astype(np.float64))), least)
        weights[part] = np.maximum(weights[part], 1 / size if size else 0)
    return np.asarray(weights * (2 * chance.integers(0, 2, array.shape, np.int8) - 1))


def _has_gradient(array: Any) -> bool:
    return isinstance(array, np.ndarray) and array.dtype == np.float32


def _sum(known: np.ndarray | None, more: np.ndarray) -> np.ndarray:
    return more if known is None else np.asarray(known + more)
