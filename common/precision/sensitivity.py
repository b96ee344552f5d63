"""Measures which nodes move the output when they are rounded.

Trying each node alone would take time quadratic in the graph's depth. Independent rounding
errors add in squares, so runs of neighbouring nodes are tried together, and only the runs that
matter most are halved, within a fixed number of passes.
"""

import collections
import functools
import heapq
import itertools
import math
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx_ir as ir

from enginesmith.common.base import progress
from enginesmith.common.graph.products import is_product
from enginesmith.common.precision.formats import FP32
from enginesmith.common.precision.layout import Layout
from enginesmith.common.precision.operators import READS_ONLY_SHAPE, floats
from enginesmith.common.precision.plan import Rescale
from enginesmith.common.runners.interpreter import Hook
from enginesmith.common.runners.kernels import Kernel

Unit = Sequence[ir.Node]  # Nodes that change precision together.

RUINOUS = 1e12  # Stands for NaN and overflow, so that such runs can still be ordered.
# A run that has less than this share of all the impact is not worth splitting. The total is capped,
# or one overflow would make everything else look negligible.
_NEGLIGIBLE, _MOST_IMPACT = 0.025, 6


@dataclass(frozen=True)
class Group:
    """Neighbouring nodes, and the squared share of the budget that their rounding alone uses."""

    units: Sequence[Unit]
    impact: float
    among: int = 0  # How many nodes that was measured on, if they were more than these

    @property
    def nodes(self) -> list[ir.Node]:
        return [node for unit in self.units for node in unit]

    def halves(self) -> list["Group"]:
        """None for one unit. They were not measured, and keep the figure of the whole."""
        middle = len(self.units) // 2
        parts = (self.units[:middle], self.units[middle:]) if middle else ()
        return [Group(units, self.impact, self.among or len(self.nodes)) for units in parts]


def measure_groups(
    layout: Layout,
    settled: Collection[ir.Node],
    rescaled: Mapping[ir.Node, Rescale],
    used_with: Callable[[Hook], float],
    passes: int,
    spots: Sequence[Unit] = (),
) -> list[Group]:
    """Partitions the nodes that are still open, finely where they move the output.

    `used_with` runs the FP32 graph under a hook and returns its error over the budget. `spots`
    are tried apart from their neighbours.
    """
    rounding = _Rounding(layout, settled, rescaled)
    order = itertools.count()
    heap: list[tuple[float, int, Group]] = []
    done: list[Group] = []
    with progress.task("Measuring which nodes move the output", passes) as advance:

        def measure(units: Sequence[Unit]) -> float:
            nonlocal passes
            passes -= 1
            used = used_with(rounding.hook([node for unit in units for node in unit]))
            advance()
            return min(used**2, RUINOUS)

        def keep(units: Sequence[Unit], impact: float) -> None:
            if len(units) > 1 and impact > negligible:
                heapq.heappush(heap, (-impact, next(order), Group(units, impact)))
            else:
                done.append(Group(units, impact))

        classes = [(units, measure(units)) for units in _kinds(layout, settled, spots) if units]
        negligible = _NEGLIGIBLE * min(sum(impact for _, impact in classes), _MOST_IMPACT)
        for units, impact in classes:
            keep(units, impact)
        while heap and passes > 0:
            whole = heapq.heappop(heap)[2]
            first, second = (
                whole.units[: len(whole.units) // 2],
                whole.units[len(whole.units) // 2 :],
            )
            impact = measure(first)
            keep(first, impact)
            # The difference is reliable only while it is the larger part.
            keep(second, whole.impact - impact if impact < whole.impact / 2 else measure(second))
    return done + [group for *_, group in sorted(heap)]


def _kinds(layout: Layout, settled: Collection[ir.Node], spots: Sequence[Unit]) -> list[list[Unit]]:
    """The open units by kind, each in graph order.

    A run of one kind wastes few Casts. The sums and the norms that read them are one kind, since
    they hand a residual stream to each other.
    """
    kinds: dict[str, list[Unit]] = collections.defaultdict(list, spots=list(spots))
    taken = {node for spot in spots for node in spot}
    for node in layout.slots:
        if node not in settled and node not in layout.followers and node not in taken:
            unit = [node] if is_product(node) else layout.unit_of(node)
            taken.update(unit)
            kinds[_kind(unit)].append(unit)
    return list(kinds.values())


def _kind(unit: Unit) -> str:
    operators = {node.op_type for node in unit}
    if is_product(unit[0]):
        return "products"
    if "Softmax" in operators:
        return "attention"
    has_weight = any(value and value.is_initializer() for value in unit[0].inputs)
    is_norm = any("Norm" in operator or "Reduce" in operator for operator in operators)
    if is_norm or (operators == {"Add"} and not has_weight):
        return "stream"
    return "curves" if operators & {"Erf", "Gelu", "Sigmoid", "Tanh"} else "others"


class _Rounding:
    """Rounds, in the FP32 graph, the tensors that a set of nodes is answerable for.

    A tensor next to a narrow product is rounded whatever its other neighbour does, so it is the
    product's alone.
    """

    def __init__(
        self, layout: Layout, settled: Collection[ir.Node], rescaled: Mapping[ir.Node, Rescale]
    ) -> None:
        self._layout = layout
        self._rescaled = rescaled
        products = {n for n in layout.slots if is_product(n) and n not in settled}
        movers = layout.followers.difference(settled)
        self._from_product: set[ir.Value] = set()
        for node in layout.slots:
            data = [value for value in layout.narrow_inputs(node) if not value.is_initializer()]
            moved = node in movers and bool(data) and self._from_product.issuperset(data)
            if moved or (node in products and node not in rescaled):
                self._from_product.update(node.outputs)
        self._to_product: set[ir.Value] = set()
        for value in (v for node in reversed(layout.slots) for v in floats(node.outputs)):
            readers = [n for n in value.consumers() if n.op_type not in READS_ONLY_SHAPE]
            if not value.is_graph_output() and all(
                n in products or (n in movers and self._to_product.issuperset(floats(n.outputs)))
                for n in readers
            ):
                self._to_product.add(value)

    def hook(self, nodes: Collection[ir.Node]) -> Hook:
        return functools.partial(self._around, frozenset(nodes))

    def _around(
        self, chosen: frozenset[ir.Node], node: ir.Node, arguments: list[Any], compute: Kernel
    ) -> list[Any]:
        if node not in chosen:
            return compute(arguments)
        inputs, outputs = self._layout.slots[node]
        shifts = [0] * (len(arguments) + 3)
        if node in self._rescaled:
            shifts[:3] = self._rescaled[node].all_shifts
        # Rounding rows of a table after they are read is the same, and far less work.
        for index in () if node.op_type.startswith("Gather") else inputs:
            if is_product(node) or node.inputs[index] not in self._from_product:
                arguments[index] = self._rounded(arguments[index], shifts[index])
        results = compute(arguments)
        for index in outputs:
            if is_product(node) or node.outputs[index] not in self._to_product:
                results[index] = self._rounded(results[index], shifts[2])
        return results

    def _rounded(self, array: np.ndarray, shift: int) -> np.ndarray:
        if not shift:
            return FP32.rounded(self._layout.narrow.rounded(array))
        factor = np.float32(math.ldexp(1, shift))
        return np.asarray(self._rounded(np.asarray(array * factor), 0) / factor)
