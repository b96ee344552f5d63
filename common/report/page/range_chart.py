"""Lays out each node's peak along the graph, on a logarithmic scale."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from enginesmith.common.precision.formats import Format
from enginesmith.common.report.details import NodeFacts

_LEFT, _WIDTH, _TOP, _HEIGHT = 50, 900, 10, 280
_LOWEST, _HIGHEST = -8, 8  # Powers of ten. A peak beyond them is drawn at the edge.


@dataclass(frozen=True)
class Chart:
    """In the units of the SVG's view box."""

    points: list[tuple[float, float, NodeFacts]]
    ticks: list[tuple[float, str]]
    ceiling: float
    floor: float


def range_chart(nodes: Sequence[NodeFacts], narrow: Format) -> Chart:
    step = _WIDTH / max(len(nodes), 1)
    points = [(round(_LEFT + (i + 0.5) * step, 1), _y(n.peak), n) for i, n in enumerate(nodes)]
    ticks = [(_y(10.0**power), f"1e{power}") for power in range(_LOWEST, _HIGHEST + 1, 4)]
    return Chart(points, ticks, _y(narrow.largest), _y(narrow.smallest_normal))


def _y(peak: float) -> float:
    power = math.log10(min(max(peak, 10.0**_LOWEST), 10.0**_HIGHEST))
    return round(_TOP + _HEIGHT * (_HIGHEST - power) / (_HIGHEST - _LOWEST), 1)
