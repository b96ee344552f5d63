"""Chooses a graph's test vectors, and sets their limits by what the emulation makes of them."""

import contextlib
import dataclasses
import functools
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from enginesmith.common.base import progress
from enginesmith.common.base.arrays import Runner, Sample, has_nan, is_float
from enginesmith.common.base.errors import EnginesmithError
from enginesmith.common.base.spool import Spool
from enginesmith.common.gates.accuracy import AccuracyDrop
from enginesmith.common.gates.budgets import EXPORT_BUDGET, FP16_BUDGET
from enginesmith.common.gates.coverage import Criteria
from enginesmith.common.gates.gate import Case, made_up, with_scales
from enginesmith.common.gates.inputs import sizes
from enginesmith.common.gates.inputs.probes import probes
from enginesmith.common.gates.metrics import Metric, relative_error, worst_output
from enginesmith.common.gates.probing import NARROW_SLACK
from enginesmith.common.gates.results import Results
from enginesmith.common.graph.chance import first_random
from enginesmith.common.graph.contract import Contract
from enginesmith.common.graph.files import load_model
from enginesmith.common.inputs.random_samples import random_samples
from enginesmith.common.runners import cost
from enginesmith.common.runners.choose import runner_for
from enginesmith.runtime.verification.vectors import (
    MADE_UP,
    Source,
    StoredMetric,
    Strictness,
    Suite,
    Vector,
    VectorWriter,
    packed_size,
)

HELD = "held_error"  # The relative error, where it stands in for metrics that cannot be stored
# An H100's errors were up to 1.12 times the emulation's, and TensorRT fuses and sums otherwise.
_OVER_THE_EMULATION, _LEAST_HELD = 2, 1e-3
MOST_BYTES, _MOST_MADE_UP_BYTES = 25 * 10**6, 4 * 10**6  # Of the two files
_LARGEST_CASE = 2**28  # Bytes. Where no FP32 graph can give a result, up to this is stored.
_MINUTE_OF_WORK = 60 * cost.WORK_PER_SECOND
_PERIOD = 4093  # Values. Noise that repeats takes little room.


@dataclass(frozen=True)
class Subject:
    """A graph, and what its gates were."""

    fp32: Path
    narrow: Path | None
    contract: Contract
    exact: Criteria = field(default_factory=lambda: Criteria([]))
    rounded: Criteria = field(default_factory=lambda: Criteria([]))
    strictness: Strictness = "fp16"
    kind_settings: Mapping[str, Any] | None = None  # If its metrics are a built-in model's
    keeps_fp32: bool = True  # Whether that graph stays in the set
    results: tuple[Results | None, Results | None] = None, None  # The gates', of the two graphs


class Recorder:
    def __init__(self, subject: Subject) -> None:
        self._subject, model = subject, load_model(subject.fp32)
        self.is_random = bool(first_random(model))  # No other runner would draw the same numbers.
        self._work = cost.declared_cost(model).work
        self._reference = _runner(subject.fp32, subject.results[0])
        self._emulation = _runner(subject.narrow, subject.results[1]) if subject.narrow else None

    def made_up(self, writer: VectorWriter, is_spare: bool = False) -> Suite:
        """Nothing of the user's goes into these. `is_spare` if the set has samples too."""
        if is_spare and self._subject.keeps_fp32 and self._work > _MINUTE_OF_WORK:
            return Suite()  # A machine that does need them makes them from the FP32 graph.
        # A second shows a replay of stale values.
        noise = _noise(self._subject.contract, 1 if self._work > cost.SECONDS_OF_WORK else 2)
        return self._suite(writer, dict.fromkeys(noise, "noise"), _MOST_MADE_UP_BYTES, {})

    def of_samples(
        self,
        writer: VectorWriter,
        samples: Sequence[Sample],
        tried: tuple[Sequence[str], bool],
        room: float,
    ) -> Suite:
        """`tried` are the probes that the gate afforded, and whether these are all its samples."""
        contract = self._subject.contract
        uses = {samples[0]: "sample"} | dict.fromkeys(ends(samples, contract), "end")
        kept = (probe for probe in probes(samples) if probe.name in tried[0])
        uses |= {Sample(f"the probe {probe.name!r}", probe.inputs): "probe" for probe in kept}
        uses |= dict.fromkeys(samples[1:], "sample")
        arrays = {k: v for k, v in (self._subject.kind_settings or {}).items() if _is_array(v)}
        return self._suite(writer, uses, room, arrays, are_all=tried[1])

    def _suite(
        self,
        writer: VectorWriter,
        uses: Mapping[Sample, Any],
        room: float,
        arrays: Mapping[str, np.ndarray],
        are_all: bool = False,
    ) -> Suite:
        subject, limit = self._subject, writer.size + room
        settings = {k: v for k, v in (subject.kind_settings or {}).items() if not _is_array(v)}
        suite = Suite(strictness=subject.strictness, settings=settings, arrays=writer.put(arrays))
        cases: dict[Case, Vector] = {}
        spool = Spool()
        for sample in progress.track(uses, "Recording the test vectors"):
            is_first = not cases and uses[sample] == "sample"
            fits = is_first or writer.size + packed_size([sample.inputs]) <= limit
            if not fits and uses[sample] == "sample":
                are_all = False
            elif expected := self._result(sample):
                whole = packed_size([sample.inputs, expected])
                is_whole = is_first or writer.size + whole <= limit or not subject.keeps_fp32
                if is_whole and whole > _LARGEST_CASE and not is_first:
                    suite.not_stored.append(f"{sample.name} (too large)")
                    continue
                labels = writer.put({} if sample.labels is None else {"labels": sample.labels})
                stored = writer.put(sample.inputs), writer.put(expected) if is_whole else None
                case = Case(sample, spool.keep(expected))
                cases[case] = Vector(sample.name, uses[sample], *stored, labels)
        self._set_limits(suite, cases, are_all)
        return suite

    def _result(self, sample: Sample) -> Mapping[str, np.ndarray]:
        with contextlib.suppress(EnginesmithError):  # A model need not take a made-up input.
            if not any(map(has_nan, (results := self._reference(sample.inputs)).values())):
                return results
        return {}

    def _set_limits(self, suite: Suite, cases: Mapping[Case, Vector], are_all: bool) -> None:
        subject, worst = self._subject, dict[str, float]()
        usual = [case for case, vector in cases.items() if vector.use in ("sample", "noise")]
        emulated = list(self._kept(suite, cases, usual)) if usual else []
        suite.vectors = [vector for vector, _ in emulated]
        for errors in (errors for vector, errors in emulated if vector.use != "probe"):
            worst |= {name: max(value, worst.get(name, value)) for name, value in errors.items()}
        real = [] if all(vector.use == "noise" for vector in suite.vectors) else usual
        exact = dataclasses.replace(subject.exact, rounds=False)
        suite.exact = self._stored(exact, None, real, are_all)
        suite.rounded = self._stored(
            subject.rounded, worst if subject.narrow else None, real, are_all
        )
        for vector, errors in emulated:
            slack = NARROW_SLACK if vector.use == "probe" else 1
            for metric in suite.rounded if vector.use in MADE_UP else ():
                predicted = _OVER_THE_EMULATION * errors.get(metric.name, 0)
                vector.limits[metric.name] = max(slack * metric.limit, predicted)

    def _kept(
        self, suite: Suite, cases: Mapping[Case, Vector], usual: Sequence[Case]
    ) -> Iterator[tuple[Vector, dict[str, float]]]:
        """The vectors on which the emulation has a result, each with its errors."""
        scales = with_scales(usual)[0].scales
        metrics = [*self._subject.rounded.covering(usual)[0], relative_error(math.inf, HELD)]
        for case, vector in cases.items():
            case = dataclasses.replace(case, scales=scales)
            errors = self._emulated(made_up(case) if vector.use in MADE_UP else case, metrics)
            if errors is None:
                suite.not_stored.append(f"{vector.name} (the emulation has no result there)")
            else:
                yield vector, errors

    def _stored(
        self, criteria: Criteria, worst: Mapping[str, float] | None, real: list[Case], are_all: bool
    ) -> list[StoredMetric]:
        """`worst` are the emulation's errors, if these criteria are for a narrow graph.

        `HELD` stands in for a metric that the `real` cases cannot hold the emulation to.
        """
        stored, lacks = [], not real or not criteria.metrics
        for metric in (*criteria.metrics, *filter(None, [criteria.default])):
            source = "others" if metric is criteria.default else self._source(metric, are_all)
            value = (worst or {}).get(metric.name)
            has_evidence = not real or source != "kind" or _has_evidence(metric, real)
            is_met = not real or metric.pooled or (value or 0) <= metric.limit
            if source and has_evidence and is_met:
                output = getattr(metric.measure, "output", None)
                stored.append(StoredMetric(metric.name, metric.limit, source, value, output))
            else:
                lacks = lacks or metric.limit < math.inf
        if worst is None:
            limit = FP16_BUDGET if criteria.rounds else EXPORT_BUDGET
        else:
            least = _LEAST_HELD if criteria.metrics else FP16_BUDGET
            limit = max(_OVER_THE_EMULATION * worst.get(HELD, 0), least)
        held = StoredMetric(HELD, limit, "relative", (worst or {}).get(HELD))
        return [*stored, held] if lacks else stored

    def _emulated(self, case: Case, metrics: Sequence[Metric]) -> dict[str, float] | None:
        if self._emulation is None:
            return {}
        try:
            comparison = case.compared(self._emulation)
        except EnginesmithError:
            return None
        if case.fault_in(comparison):
            return None
        known = (m for m in metrics if not m.pooled and self._source(m, False))
        found = {metric.name: float(metric.measure(comparison)) for metric in known}
        return {name: value for name, value in found.items() if not math.isnan(value)}

    def _source(self, metric: Metric, are_all: bool) -> Source | None:
        """None for the user's own. A mean over the samples needs them all."""
        if metric.measure is worst_output:
            return "relative"
        if isinstance(metric.measure, AccuracyDrop):
            return "accuracy" if are_all else None
        return "kind" if self._subject.kind_settings is not None else None


def ends(samples: Sequence[Sample], contract: Contract) -> list[Sample]:
    """The smallest sizes, and the largest batch and the largest other sizes, each on their own."""
    smallest, largest = sizes.ends(contract)
    tops = [largest, *sizes.other_ends(contract)]
    parts = ({a: top[a] for a in group} for top in tops for group in sizes.batch_and_rest(contract))
    found = (sizes.stretched(samples, contract, point) for point in (smallest, *parts))
    return list({end.name: end for end in found if end.name != samples[0].name}.values())


def _noise(contract: Contract, count: int) -> list[Sample]:
    usual = {axis: max(ends[1], min(ends[2], 1)) for axis, ends in contract.axes.items()}
    usual = dict(sizes.consistent(contract, dict.fromkeys(contract.places(), 1), usual))

    def repeating(name: str, array: np.ndarray) -> np.ndarray:
        low, high = contract.values.get(name, (0, 1)) if is_float(array) else (0, 1)
        values = np.resize(array.ravel()[:_PERIOD], array.shape)
        return np.asarray(low + values * (high - low), array.dtype)

    try:
        found = random_samples(contract.inputs, usual, count)
    except EnginesmithError:
        return []
    return [
        Sample(f"noise {index}", {name: repeating(name, a) for name, a in sample.inputs.items()})
        for index, sample in enumerate(found)
    ]


def _runner(graph: Path, known: Results | None) -> Runner:
    """The graph is loaded only if it has to be run."""
    loaded = functools.cache(lambda: runner_for(graph))
    return lambda inputs: (known.get(inputs) if known else None) or loaded()(inputs)


def _has_evidence(metric: Metric, cases: Sequence[Case]) -> bool:
    return not all(math.isnan(metric.measure(case.with_itself)) for case in cases)


def _is_array(value: object) -> bool:
    return isinstance(value, np.ndarray)
