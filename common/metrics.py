"""Measures of how far a candidate's outputs are from a reference's."""

import dataclasses
import math
import weakref
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np

from enginesmith.common.arrays import Arrays, is_float
from enginesmith.common.errors import InputError

# The exporter and a runtime may order sums differently; real faults are orders larger.
EXPORT_BUDGET = 1e-4

_T = TypeVar("_T")


@dataclass(frozen=True, eq=False)
class Comparison:
    """What a metric sees of one sample."""

    inputs: Arrays
    reference: Arrays
    candidate: Arrays


@dataclass(frozen=True)
class Metric:
    """An error: 0 is agreement, and the worst sample's value may not pass `limit`.

    `measure` returns NaN for a sample that gives no evidence, such as a photo with no objects.
    """

    name: str
    limit: float
    measure: Callable[[Comparison], float]
    unit: str = ""


def relative_l2(reference: np.ndarray, candidate: np.ndarray) -> float:
    """‖candidate - reference‖ / ‖reference‖, leaving out the infinities that both have."""
    kept = ~(np.isinf(reference) & (reference == candidate))
    expected = reference[kept].astype(np.float64)
    with np.errstate(invalid="ignore"):
        error = float(np.linalg.norm(candidate[kept] - expected))
    if error == 0:
        return 0.0
    size = float(np.linalg.norm(expected))
    return error / size if size and math.isfinite(error) else math.inf


def worst_output(comparison: Comparison) -> float:
    """The largest relative L2 error of a float output, or share of wrong elements of another."""
    errors = [0.0]
    for name, expected in comparison.reference.items():
        found = comparison.candidate[name]
        if is_float(expected):
            errors.append(relative_l2(expected, found))
        elif expected.size:
            errors.append(float(np.mean(expected != found)))
    return max(errors)


def relative_error(limit: float, name: str = "relative_error") -> Metric:
    """The metric behind `--budget`."""
    return Metric(name, limit, worst_output)


def once_per_sample(analyse: Callable[[Comparison], _T]) -> Callable[[Comparison], _T]:
    """Lets several metrics read one costly analysis."""
    results: weakref.WeakKeyDictionary[Comparison, _T] = weakref.WeakKeyDictionary()

    def remembered(comparison: Comparison) -> _T:
        if comparison not in results:
            results[comparison] = analyse(comparison)
        return results[comparison]

    return remembered


def with_known_limits(metrics: Sequence[Metric], limits: Mapping[str, float]) -> tuple[Metric, ...]:
    """As `with_limits`, where these are all the metrics of a run."""
    if unknown := limits.keys() - {metric.name for metric in metrics}:
        known = ", ".join(f"{metric.name}={metric.limit:g}" for metric in metrics)
        raise InputError(f"--limit {min(unknown)}: this run has no such metric. It has {known}.")
    return with_limits(metrics, limits)


def with_limits(metrics: Sequence[Metric], limits: Mapping[str, float]) -> tuple[Metric, ...]:
    return tuple(dataclasses.replace(m, limit=limits.get(m.name, m.limit)) for m in metrics)
