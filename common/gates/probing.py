"""Judges a file on made-up inputs, where the reference itself may give no firm result."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from enginesmith.common.base.arrays import Arrays, Runner
from enginesmith.common.base.errors import EnginesmithError, InputError
from enginesmith.common.gates.gate import Case, fault_in_shapes
from enginesmith.common.gates.metrics import Metric

# The reference on some inputs, disturbed as a seed says; last, whether the file to judge rounds
Nudged = Callable[[Arrays, int, bool], Arrays]

# A narrow file's errors vary most on unusual inputs, and a real fault is far larger still.
NARROW_SLACK = 10
NUDGES = 2
_AS_UNSTABLE = 4  # Times the reference's own movement. A file rounds more values than are nudged.


class Probing:
    """Made-up cases under one gate's metrics."""

    def __init__(
        self, cases: Sequence[Case], metrics: Sequence[Metric], rounds: bool, nudged: Nudged | None
    ) -> None:
        """A case that has limits of its own keeps them. With no `nudged`, none is excused."""
        self._metrics, self._rounds, self._nudged = metrics, rounds, nudged
        self.cases = [case if case.limits else self._limited(case) for case in cases]
        self.excused: dict[str, None] = {}  # The names of the cases that passed only as unstable
        self._widened: dict[Case, Case] = {}

    def misses(self, candidate: Runner, aim: float = 1) -> Iterator[tuple[Case, str]]:
        """Each case that uses more than `aim` of a limit, and how."""
        for case in self.cases:
            if problem := self.miss(case, candidate, aim):
                yield case, problem

    def miss(self, case: Case, candidate: Runner, aim: float = 1) -> str | None:
        try:
            comparison = case.compared(candidate)
        except EnginesmithError as error:
            return str(error).strip().rstrip(".")

        def problem_under(limited: Case) -> str | None:
            if fault := limited.fault_in(comparison):
                return fault
            figures = limited.figures(comparison, self._metrics)
            return next((str(figure) for figure in figures if figure.limit_used > aim), None)

        if not problem_under(case):
            return None
        if not (problem := problem_under(self.widened(case))):
            self.excused[case.sample.name] = None
        return problem

    def widened(self, case: Case) -> Case:
        """With each limit raised to what the reference's own instability explains."""
        if case not in self._widened:
            self._widened[case] = case if case.only_finite else self._as_unstable(case)
        return self._widened[case]

    def _as_unstable(self, case: Case) -> Case:
        limits = dict(case.limits)
        for seed in range(NUDGES) if (nudged := self._nudged) else ():
            try:
                comparison = case.compared(lambda x, seed=seed: nudged(x, seed, self._rounds))  # type: ignore[misc]
            except InputError:
                return replace(case, only_finite=True)
            if fault_in_shapes(comparison) or case.fault_in(comparison):
                return replace(case, only_finite=True)
            for figure in case.figures(comparison, self._metrics):
                limits[figure.metric] = max(
                    figure.limit, limits.get(figure.metric, 0), _AS_UNSTABLE * figure.value
                )
        return replace(case, limits=limits)

    def _limited(self, case: Case) -> Case:
        same = case.compared(lambda _: case.expected)

        def limit(metric: Metric) -> float:
            try:
                if case.only_finite or metric.pooled or metric.measure(same) > metric.limit:
                    return math.inf
            except Exception:  # A user's metric may need labels or objects, which a probe lacks.
                return math.inf
            return metric.limit * (NARROW_SLACK if self._rounds else 1)

        return replace(case, limits={metric.name: limit(metric) for metric in self._metrics})
