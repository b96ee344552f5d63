"""Compares two runners on samples."""

import collections
import contextlib
import functools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np

from enginesmith.common.base import progress
from enginesmith.common.base.arrays import Arrays, Runner, Sample, has_nan, is_float
from enginesmith.common.base.errors import InputError, StageError
from enginesmith.common.base.spool import Spool
from enginesmith.common.gates.evidence import Evidence
from enginesmith.common.gates.metrics import Comparison, Metric
from enginesmith.common.gates.scales import Scales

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

    @property
    def is_judged(self) -> bool:
        """A figure with no limit is only reported."""
        return self.limit < math.inf

    @property
    def limit_used(self) -> float:
        return math.inf if math.isnan(self.value) else share_of_limit(self.value, self.limit)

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
    evidence: Evidence | None = None

    def of_graph(self, graph: str) -> "Gate":
        """As a set's report lists it. A lone graph has no name."""
        named = replace(self, name=f"{graph}.{self.name}", compares=f"{graph}: {self.compares}")
        return named if graph else self


@dataclass(frozen=True, eq=False)
class Case:
    """A sample and the reference's outputs for it."""

    sample: Sample
    expected: Arrays
    scales: Scales | None = None
    limits: Mapping[str, float] = field(default_factory=dict)  # A probe's own, by metric
    only_finite: bool = False  # The reference gives nothing firm enough to compare with.

    def compared(self, candidate: Runner) -> Comparison:
        found = candidate(self.sample.inputs)
        return self.with_itself if found is self.expected else self._with(found)

    @functools.cached_property
    def with_itself(self) -> Comparison:
        """Always the same one, since metrics keep their costly analyses by the comparison."""
        return self._with(self.expected)

    def _with(self, found: Arrays) -> Comparison:
        return Comparison(self.sample.inputs, self.expected, found, self.sample.labels, self.scales)

    def limit_of(self, metric: Metric) -> float:
        return math.inf if self.only_finite else self.limits.get(metric.name, metric.limit)

    def fault_in(self, comparison: Comparison) -> str | None:
        return lost_values(comparison) if self.only_finite else fault(comparison)

    def figures(self, comparison: Comparison, metrics: Sequence[Metric]) -> list[Figure]:
        """Those that have a limit on this case alone, and evidence."""
        judged = (m for m in metrics if not m.pooled and self.limit_of(m) < math.inf)
        found = (
            Figure(m.name, float(m.measure(comparison)), self.limit_of(m), m.unit, self.sample.name)
            for m in judged
        )
        return [figure for figure in found if not math.isnan(figure.value)]

    def miss_in(self, comparison: Comparison, metrics: Sequence[Metric]) -> str | None:
        """A fault, or else the first figure that is past its limit."""
        return self.fault_in(comparison) or next(
            (str(figure) for figure in self.figures(comparison, metrics) if not figure.passed), None
        )


@dataclass(frozen=True, eq=False)
class Finding:
    """A verdict, and the sample that came nearest to a limit or went furthest past one."""

    gate: Gate
    sample: str = ""
    comparison: Comparison | None = None
    inputs: Arrays | None = None  # Those on which it is worst, which may be a probe's
    # What a failure is about: the file's validity, its contract, its results, or its narrow share
    cause: Literal["file", "contract", "limits", "probe", "share"] = "limits"


def share_of_limit(value: float, limit: float) -> float:
    """Above 1 fails. Any amount misses a limit of 0, and a larger one misses it by more."""
    if not value > 0 or limit == math.inf:
        return 0.0
    return value / limit if limit else 1 + value


def record(reference: Runner, samples: Sequence[Sample], description: str) -> list[Case]:
    """Runs the reference once, so that it need not stay in memory beside the candidate."""
    spool = Spool()
    cases = [Case(s, spool.keep(reference(s.inputs))) for s in progress.track(samples, description)]
    for case in cases:
        if holed := _with_nan(case.expected):
            given = _with_nan(case.sample.inputs)
            why = f"Its input {given!r} holds NaN too;" if given else "Check the weights, or"
            raise InputError(
                f"The reference model's output {holed!r} holds NaN on {case.sample.name}, so "
                f"nothing can be compared with it. {why} use other samples."
            )
    return with_scales(cases)


def _with_nan(arrays: Arrays) -> str | None:
    return next((name for name, array in arrays.items() if has_nan(array)), None)


def made_up(case: Case) -> Case:
    """Marks one whose input is not like the samples, so that its result may be near 0."""
    return replace(case, scales=case.scales and replace(case.scales, is_unusual=True))


def with_scales(cases: Sequence[Case]) -> list[Case]:
    scales = Scales([case.expected for case in cases])
    return [replace(case, scales=scales) for case in cases]


def judge(
    name: str, compares: str, cases: Sequence[Case], candidate: Runner, metrics: Sequence[Metric]
) -> Finding:
    """Passes only if `candidate` is within every limit on every case."""
    if not cases or not metrics:
        raise InputError(f"The {name} gate needs at least one sample and one metric.")
    figures = {m.name: Figure(m.name, math.nan, m.limit, m.unit) for m in metrics}
    most_used = -1.0
    pools: dict[str, np.ndarray] = collections.defaultdict(lambda: np.zeros(2))  # Sum and count
    for case in progress.track(cases, f"Checking {compares}"):
        sample, inputs, comparison = case.sample.name, case.sample.inputs, None
        try:
            comparison = case.compared(candidate)
            problem = fault(comparison)
        except (InputError, StageError) as error:  # The reference ran, so the file is at fault.
            problem = str(error).strip().rstrip(".")
        if problem or comparison is None:
            failed = Gate(name, compares, "failed", reason=f"{problem} on {sample}")
            return Finding(failed, sample, comparison, inputs)
        used, count = 0.0, case.sample.weight
        for m in metrics:
            if math.isnan(value := float(m.measure(comparison))):
                continue
            if m.pooled:
                pools[m.name] += count * value, count
                mean = float(np.divide(*pools[m.name]))
                figures[m.name] = Figure(m.name, round(mean, 9), m.limit, m.unit, "all samples")
                continue
            if not value <= figures[m.name].value:
                figures[m.name] = Figure(m.name, value, m.limit, m.unit, sample)
            used = max(used, share_of_limit(value, m.limit))
        if used > most_used:
            most_used, worst = used, (sample, comparison, inputs)
    return Finding(verdict(name, compares, tuple(figures.values())), *worst)


def tightest(candidate: Runner, case: Case, metrics: Sequence[Metric]) -> Figure:
    """The figure that uses most of its limit. A fault counts as an infinite error."""
    figures = [Figure("fault", math.inf, 1, sample=case.sample.name)]
    with contextlib.suppress(InputError):  # Rounding can send an index out of bounds.
        comparison = case.compared(candidate)
        figures = figures if case.fault_in(comparison) else case.figures(comparison, metrics)
    return max(figures, key=lambda figure: figure.limit_used, default=Figure("error", 0, 1))


def attempt(candidate: Runner, case: Case, metrics: Sequence[Metric]) -> float:
    """The largest share of its limit that a metric uses; above 1 fails."""
    return tightest(candidate, case, metrics).limit_used


def verdict(name: str, compares: str, figures: tuple[Figure, ...]) -> Gate:
    missed = [f"{f} on {f.sample}" if f.sample else str(f) for f in figures if not f.passed]
    return Gate(name, compares, "failed" if missed else "passed", figures, "; ".join(missed))


def fault(c: Comparison) -> str | None:
    """What makes the candidate wrong whatever the metrics say."""
    return fault_in_shapes(c) or lost_values(c)


def lost_values(c: Comparison) -> str | None:
    """An output that is not finite where the reference is."""
    for name, reference in c.reference.items():
        if name not in c.candidate or has_nan(reference):
            continue
        if has_nan(array := c.candidate[name]):
            return f"output {name!r} holds NaN"
        if is_float(array) and np.isinf(array).any():
            is_alike = array.shape == reference.shape
            is_own = np.isinf(array) & (array != reference) if is_alike else np.isfinite(reference)
            if is_own.any() if is_alike else is_own.all():
                return f"output {name!r} holds an infinity that the reference lacks"
    return None


def fault_in_shapes(c: Comparison) -> str | None:
    for name, reference in c.reference.items():
        if name not in c.candidate:
            return f"output {name!r} is missing"
        if (shape := c.candidate[name].shape) != reference.shape:
            return f"output {name!r} has shape {shape}, not {reference.shape}"
    for name in sorted(c.candidate.keys() - c.reference.keys()):
        if name.endswith("]") and f"{name.rpartition('[')[0]}[0]" in c.reference:
            return f"output {name!r} is past the end of the reference's sequence"
    return None
