"""Runs a graph, and sends a random vector back from its outputs.

The square of a gradient times a tensor's error is then, on average, that of the relative error
which it causes in the outputs. One such pass serves every node.
"""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from enginesmith.common.gates.gate import Case
from enginesmith.common.gates.scales import Scales
from enginesmith.common.graph.choices import deciding
from enginesmith.common.planning.gradients import Step, pulled_back
from enginesmith.common.planning.tape import Tape, Tensor, has_gradient
from enginesmith.common.runners.interpreter import Interpreter

Gradients = dict[int, np.ndarray]  # By their place among a node's results, or its inputs


def backward(
    run: Interpreter, case: Case, seed: int, folder: Path | None = None
) -> Iterator[tuple[Step, Gradients, Gradients]]:
    """Each step that the outputs depend on, last first, with the gradients after and before it.

    Tensors that do not fit in memory wait in `folder`.
    """
    chance, deciders = np.random.default_rng(seed), deciding(run.model)
    found: dict[Tensor, np.ndarray] = {}

    def add(tensor: Tensor, gradient: np.ndarray) -> None:
        found[tensor] = _sum(found.get(tensor), gradient)

    with Tape(folder) as tape:
        run(case.sample.inputs, tape.note)
        for node, given, made, compute in tape.rewind():
            arguments, results = ([tensor.read() for tensor in side] for side in (given, made))
            for value, tensor, array in zip(node.outputs, made, results, strict=True):
                # What a Loop stacks is lost to the tape, and so stands in for an output.
                is_end = value.graph is run.model.graph or tensor not in found
                if value.is_graph_output() and is_end and has_gradient(array):
                    add(tensor, _random_vector(chance, array, case.scales, str(value.name)))
            after = {i: found.pop(tensor) for i, tensor in enumerate(made) if tensor in found}
            step, before = Step(node, arguments, results, compute, run.model.opset_imports), {}
            for index, source in enumerate(node.inputs if after or node in deciders else ()):
                if source and not source.is_initializer() and has_gradient(arguments[index]):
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


def _sum(known: np.ndarray | None, more: np.ndarray) -> np.ndarray:
    return more if known is None else np.asarray(known + more)
