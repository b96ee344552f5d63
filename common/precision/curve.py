"""What a search measured of the error at each share, for choosing a budget."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Point:
    """With `share` of the multiply-adds narrow, this metric is the nearest to its limit."""

    share: float
    metric: str
    value: float
    limit: float
