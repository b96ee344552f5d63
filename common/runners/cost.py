"""What one run of a graph costs on a CPU, at any sizes of its axes.

It is counted and never timed, so that the same input always gets the same plan and verdict.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from enginesmith.common.base.arrays import Arrays
from enginesmith.common.base.errors import InputError
from enginesmith.common.graph.products import is_product, multiply_adds
from enginesmith.common.runners.survey import Survey

_ELEMENT_WORK = 60  # A value that is written takes as long as this many multiply-adds.
WORK_PER_SECOND = 5e10  # On two cores
SECONDS_OF_WORK = 1.5 * WORK_PER_SECOND  # From here a graph is costly: a run takes seconds.


@dataclass(frozen=True)
class Cost:
    work: float  # In multiply-adds
    largest: float  # The values that one node writes, at most


def work_of(survey: Survey) -> float:
    return max(survey.macs.total() + _ELEMENT_WORK * survey.elements.total(), 1) / survey.runs


def declared_cost(model: ir.Model) -> Cost:
    """From the shapes that the graph states, with no run."""
    work, largest = 1, 0
    for node in model.graph:
        inputs, outputs = (list(map(stand_in, side)) for side in (node.inputs, node.outputs))
        written = sum(array.size for array in outputs if array is not None)
        work, largest = work + _ELEMENT_WORK * written, max(largest, written)
        known = [array for array in inputs if array is not None]
        if is_product(node) and outputs[0] is not None and len(known) == len(inputs):
            work += multiply_adds(node, known, outputs[0])
    return Cost(work, largest)


class Growth:
    """Each node's cost is taken to be a power of each axis, measured at two small sizes."""

    def __init__(
        self, model: ir.Model, sizes: Mapping[str, int], at: Callable[[Mapping[str, int]], Arrays]
    ) -> None:
        """`model` is prepared. `at` gives inputs of any sizes, and `sizes` are known to run."""
        self._model, self._sizes = model, {axis: max(n, 1) for axis, n in sizes.items()}
        self._nodes = list(model.graph.all_nodes())
        try:
            self._base = self._measured(at({}))
        except InputError:  # The gate will say why.
            self._base = np.ones((2, len(self._nodes) or 1))
        self._powers = {axis: self._power(axis, at) for axis in sizes}

    def __call__(self, sizes: Mapping[str, int]) -> Cost:
        factors = (
            (max(n, 1) / self._sizes[axis]) ** self._powers[axis] for axis, n in sizes.items()
        )
        macs, elements = math.prod(factors, start=self._base)
        return Cost(macs.sum() + _ELEMENT_WORK * elements.sum(), elements.max(initial=0))

    def _power(self, axis: str, at: Callable[[Mapping[str, int]], Arrays]) -> np.ndarray:
        own = self._sizes[axis]
        for other in (own // 2, 2 * own) if own >= 8 else (2 * own,):
            try:
                found = self._measured(at({axis: other}))
            except InputError:
                continue
            # Strides and padding blur a power that is really a whole number.
            return (np.log(found / self._base) / math.log(other / own)).round().clip(0)
        return np.ones_like(self._base)

    def _measured(self, inputs: Arrays) -> np.ndarray:
        (survey := Survey(self._model))(inputs)
        counts = [[count[node] for node in self._nodes] for count in (survey.macs, survey.elements)]
        return np.maximum(counts, 1.0)


def stand_in(value: ir.Value | None) -> np.ndarray | None:
    if value is None or value.shape is None or not value.shape.is_static():
        return None
    return np.broadcast_to(0, [max(side, 0) for side in value.shape.numpy()])
