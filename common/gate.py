"""Compares two runners on samples."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from enginesmith.common import progress
from enginesmith.common.arrays import Arrays, Runner, Sample, is_float
from enginesmith.common.errors import InputError
from enginesmith.common.metrics import Comparison, Metric

SKIPPED = "--skip-check was given"  # The reason of a gate that the user turned off


@dataclass(frozen=True)
class Figure:
    """A metric's value on its worst sample. NaN means that no sample gave evidence."""

    metric: str
    value: float
    limit: float
    unit: str = ""
    sample: str = ""
    predicted: float | None = None  # By the emulation, for an engine

    @property
    def passed(self) -> bool:
        return self.value <= self.limit

    def __str__(self) -> str:
        if math.isnan(self.value):
            return f"{self.metric} has nothing to compare on any sample"
        unit = f" {self.unit}" if self.unit else ""
        return f"{self.metric} is {self.value:.4g}{unit} (limit {self.limit:.4g})"


@dataclass(frozen=True)
class Gate:
    """A verdict. `reason` says why it failed or was not run."""

    name: str
    compares: str
    status: Literal["passed", "failed", "not run"]
    figures: tuple[Figure, ...] = ()
    reason: str = ""


@dataclass(frozen=True, eq=False)
class Case:
    """A sample and the reference's outputs for it."""

    sample: Sample
    expected: Arrays


def record(reference: Runner, samples: Sequence[Sample], description: str) -> list[Case]:
    """Runs the reference once, so that it need not stay in memory beside the candidate."""
    cases = [Case(s, reference(s.inputs)) for s in progress.track(samples, description)]
    for case in cases:
        for name, array in case.expected.items():
            if is_float(array) and np.isnan(array).any():
                raise InputError(
                    f"The reference model's output {name!r} holds NaN on {case.sample.name}, so "
                    "nothing can be compared with it. Check the weights, or use other samples."
                )
    return cases


def judge(
    name: str, compares: str, cases: Sequence[Case], candidate: Runner, metrics: Sequence[Metric]
) -> Gate:
    """Passes only if `candidate` is within every limit on every case."""
    if not cases or not metrics:
        raise InputError(f"The {name} gate needs at least one sample and one metric.")
    worst = {m.name: Figure(m.name, math.nan, m.limit, m.unit) for m in metrics}
    for case in progress.track(cases, f"Checking {compares}"):
        outputs = candidate(case.sample.inputs)
        if problem := fault(case.expected, outputs):
            return Gate(name, compares, "failed", reason=f"{problem} on {case.sample.name}")
        for m in metrics:
            value = float(m.measure(Comparison(case.sample.inputs, case.expected, outputs)))
            if not math.isnan(value) and not value <= worst[m.name].value:
                worst[m.name] = Figure(m.name, value, m.limit, m.unit, case.sample.name)
    return verdict(name, compares, tuple(worst.values()))


def verdict(name: str, compares: str, figures: tuple[Figure, ...]) -> Gate:
    missed = [f"{f} on {f.sample}" if f.sample else str(f) for f in figures if not f.passed]
    return Gate(name, compares, "failed" if missed else "passed", figures, "; ".join(missed))


def fault(expected: Arrays, found: Arrays) -> str | None:
    """What makes `found` wrong whatever the metrics say."""
    for name, reference in expected.items():
        if name not in found:
            return f"output {name!r} is missing"
        array = found[name]
        if array.shape != reference.shape:
            return f"output {name!r} has shape {array.shape}, not {reference.shape}"
        if is_float(array) and np.isnan(array).any():
            return f"output {name!r} holds NaN"
        if is_float(array) and (np.isinf(array) & (array != reference)).any():
            return f"output {name!r} holds an infinity that the reference lacks"
    return None
