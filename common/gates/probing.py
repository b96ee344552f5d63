"""Judges a file on made-up inputs, where the reference itself may give no firm result."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

from enginesmith.common.base.arrays import Arrays, Runner
from enginesmith.common.base.errors import EnginesmithError, InputError
from enginesmith.common.gates.gate import Case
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
        self._widened: dict[tuple[Case, int], Case] = {}

    def miss(self, case: Case, candidate: Runner) -> str | None:
        """How the file misses a limit there. The reference is nudged only until that excuses it."""
        try:
            comparison = case.compared(candidate)
        except EnginesmithError as error:
            return str(error).strip().rstrip(".")
        for nudges in range(NUDGES + 1):
            if not (problem := self.widened(case, nudges).miss_in(comparison, self._metrics)):
                self.excused |= {case.sample.name: None} if nudges else {}
                break
        return problem

    def widened(self, case: Case, nudges: int = NUDGES) -> Case:
        """With each limit raised to what the reference's own instability explains."""
        if nudges and (case, nudges) not in self._widened:
            before = self.widened(case, nudges - 1)
            self._widened[case, nudges] = self._as_unstable(before, seed=nudges - 1)
        return self._widened.get((case, nudges), case)

    def _as_unstable(self, case: Case, seed: int) -> Case:
        if case.only_finite or not (nudged := self._nudged):
            return case
        try:
            comparison = case.compared(lambda inputs: nudged(inputs, seed, self._rounds))
        except InputError:
            return replace(case, only_finite=True)
        if case.fault_in(comparison):
            return replace(case, only_finite=True)
        figures = case.figures(comparison, self._metrics)
        raised = {f.metric: max(f.limit, _AS_UNSTABLE * f.value) for f in figures}
        return replace(case, limits={**case.limits, **raised})

    def _limited(self, case: Case) -> Case:
        same = case.with_itself

        def limit(metric: Metric) -> float:
            try:
                if case.only_finite or metric.pooled or metric.measure(same) > metric.limit:
                    return math.inf
            except Exception:  # A user's metric may need labels or objects, which a probe lacks.
                return math.inf
            return metric.limit * (NARROW_SLACK if self._rounds else 1)

        return replace(case, limits={metric.name: limit(metric) for metric in self._metrics})
