"""Measures of how far a candidate's outputs are from a reference's."""

import dataclasses
import functools
import math
import weakref
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from enginesmith.common.base.arrays import Arrays, is_float
from enginesmith.common.base.errors import InputError
from enginesmith.common.gates.scales import Scales

Limits = Mapping[str, tuple[float, str]]  # A metric's name to its limit and its unit


@dataclass(frozen=True, eq=False)
class Comparison:
    """What a metric sees of one sample."""

    inputs: Arrays
    reference: Arrays
    candidate: Arrays
    labels: np.ndarray | None = None  # The sample's own, if it has any
    scales: Scales | None = None  # Of the reference's outputs, over all the samples


@dataclass(frozen=True)
class Metric:
    """An error: 0 is agreement, and the worst sample's value may not pass `limit`.

    `measure` returns NaN for a sample that gives no evidence, such as a photo with no objects.
    A `pooled` metric is the mean over all the samples instead, each counting once for each label.
    """

    name: str
    limit: float
    measure: Callable[[Comparison], float]
    unit: str = ""
    pooled: bool = False


def relative_l2(reference: np.ndarray, candidate: np.ndarray, least: float = 0) -> float:
    """‖candidate - reference‖ / ‖reference‖, leaving out the infinities and NaNs that both have.

    The norm of the reference counts as at least `least`.
    """
    kept = ~(np.isinf(reference) & (reference == candidate))
    kept &= ~(np.isnan(reference) & np.isnan(candidate))
    expected = reference[kept].astype(np.float64)
    with np.errstate(invalid="ignore"):
        error = float(np.linalg.norm(candidate[kept].astype(np.float64) - expected))
    if error == 0:
        return 0.0
    size = max(float(np.linalg.norm(expected)), least)
    return error / size if size and math.isfinite(error) else math.inf


def worst_output(comparison: Comparison) -> float:
    """The largest relative L2 error of a float output or of a part of one.

    For other outputs it is the share of the elements that differ.
    """
    errors = [0.0]
    for name, expected in comparison.reference.items():
        found = comparison.candidate[name]
        if is_float(expected):
            for part, least in (comparison.scales or Scales()).parts(name, expected.shape):
                errors.append(relative_l2(expected[part], found[part], least))
        elif expected.size:
            errors.append(float(np.mean(expected != found)))
    return max(errors)


def relative_error(limit: float, name: str = "relative_error") -> Metric:
    """The metric behind `--budget`."""
    return Metric(name, limit, worst_output)


def metrics_of(
    analyse: Callable[[Comparison], Mapping[str, float]], limits: Limits, prefix: str = ""
) -> list[Metric]:
    """A metric for each of `limits`. `analyse` gives all their values, and runs once per sample."""
    results: weakref.WeakKeyDictionary[Comparison, Mapping[str, float]]
    results = weakref.WeakKeyDictionary()

    def value(name: str, comparison: Comparison) -> float:
        if comparison not in results:
            results[comparison] = analyse(comparison)
        return float(results[comparison][name])

    return [
        Metric(prefix + name, limit, functools.partial(value, name), unit)
        for name, (limit, unit) in limits.items()
    ]


def seen_through(
    view: Callable[[Comparison], Comparison], metrics: Sequence[Metric]
) -> list[Metric]:
    """For outputs in other terms than the metrics', such as a camera's pixels."""
    measures = {metric.name: metric.measure for metric in metrics}

    def measure(name: str, comparison: Comparison) -> float:
        return measures[name](view(comparison))

    return [dataclasses.replace(m, measure=functools.partial(measure, m.name)) for m in metrics]


def with_known_limits(metrics: Sequence[Metric], limits: Mapping[str, float]) -> tuple[Metric, ...]:
    """As `with_limits`, where these are all the metrics of a run."""
    if unknown := limits.keys() - {metric.name for metric in metrics}:
        known = ", ".join(f"{metric.name}={metric.limit:g}" for metric in metrics)
        raise InputError(f"--limit {min(unknown)}: this run has no such metric. It has {known}.")
    return with_limits(metrics, limits)


def with_limits(metrics: Sequence[Metric], limits: Mapping[str, float]) -> tuple[Metric, ...]:
    return tuple(dataclasses.replace(m, limit=limits.get(m.name, m.limit)) for m in metrics)
