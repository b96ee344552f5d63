"""Lays out the page's two charts, on logarithmic scales, in the units of an SVG's view box."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from enginesmith.common.gates.gate import share_of_limit
from enginesmith.common.precision.curve import Point
from enginesmith.common.precision.formats import Format
from enginesmith.common.report.details import NodeFacts

_TOP = 10
_POWERS_OF_TWO = 7  # On either side of an error's limit
_POWERS_OF_TEN = 8  # On either side of a peak of 1


@dataclass(frozen=True)
class Chart:
    points: Sequence[tuple[float, float, object]]  # Each with what it stands for
    y_ticks: Sequence[tuple[float, str]]
    limits: Sequence[float]  # The heights of the dashed lines
    x_ticks: Sequence[tuple[float, str]] = ()
    title: str = ""


def range_chart(nodes: Sequence[NodeFacts], narrow: Format) -> Chart:
    """Each node's peak along the graph. One beyond the scale is drawn at the edge."""
    most, step = _POWERS_OF_TEN, 900 / max(len(nodes), 1)

    def y(peak: float) -> float:
        power = math.log10(min(max(peak, 10.0**-most), 10.0**most))
        return round(_TOP + 280 * (most - power) / (2 * most), 1)

    points = [(round(50 + (i + 0.5) * step, 1), y(node.peak), node) for i, node in enumerate(nodes)]
    ticks = [(y(10.0**power), f"1e{power}") for power in range(-most, most + 1, 4)]
    return Chart(points, ticks, [y(narrow.largest), y(narrow.smallest_normal)])


def curve_chart(points: Sequence[Point]) -> Chart:
    """The error against the 8-bit share: in its own unit if there is one metric, else in limits."""
    used = [max(share_of_limit(point.value, point.limit), 2.0**-_POWERS_OF_TWO) for point in points]
    powers = [min(math.log2(share), _POWERS_OF_TWO) for share in used]
    low, high = math.floor(min(powers, default=0) - 0.1), math.ceil(max(powers, default=0) + 0.1)
    low, high = min(low, -1), max(high, 1)
    is_one = len({point.metric for point in points}) == 1 and points[0].limit > 0

    def x(share: float) -> float:
        return round(70 + 860 * share, 1)

    def y(power: float) -> float:
        return round(_TOP + 220 * (high - power) / (high - low), 1)

    unit = points[0].limit if is_one else 1
    return Chart(
        [(x(point.share), y(power), point) for point, power in zip(points, powers, strict=True)],
        [(y(power), f"{unit * 2.0**power:.3g}") for power in range(low, high + 1)],
        [y(0)],
        [(x(percent / 100), f"{percent} %") for percent in range(0, 101, 25)],
        points[0].metric if is_one else "The error, as a share of its limit,",
    )
