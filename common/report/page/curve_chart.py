"""Lays out the error against the 8-bit share, on a logarithmic scale."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from enginesmith.common.gates.gate import share_of_limit
from enginesmith.common.precision.curve import Point

_LEFT, _WIDTH, _TOP, _HEIGHT = 70, 860, 10, 220
_WIDEST = 7  # Powers of two on either side of the limit


@dataclass(frozen=True)
class CurveChart:
    """In the units of the SVG's view box."""

    points: list[tuple[float, float, Point]]
    shares: list[tuple[float, str]]
    errors: list[tuple[float, str]]
    limit: float
    title: str


def curve_chart(points: Sequence[Point]) -> CurveChart:
    """The scale is the metric's own if there is only one, and otherwise shares of the limits."""
    used = [max(share_of_limit(point.value, point.limit), 2.0**-_WIDEST) for point in points]
    powers = [min(math.log2(share), _WIDEST) for share in used]
    low, high = math.floor(min(powers, default=0) - 0.1), math.ceil(max(powers, default=0) + 0.1)
    low, high = min(low, -1), max(high, 1)
    is_one = len({point.metric for point in points}) == 1 and points[0].limit > 0

    def y(power: float) -> float:
        return round(_TOP + _HEIGHT * (high - power) / (high - low), 1)

    unit = points[0].limit if is_one else 1
    return CurveChart(
        [(_x(point.share), y(power), point) for point, power in zip(points, powers, strict=True)],
        [(_x(percent / 100), f"{percent} %") for percent in range(0, 101, 25)],
        [(y(power), f"{unit * 2.0**power:.3g}") for power in range(low, high + 1)],
        y(0),
        points[0].metric if is_one else "The error, as a share of its limit,",
    )


def _x(share: float) -> float:
    return round(_LEFT + _WIDTH * share, 1)
