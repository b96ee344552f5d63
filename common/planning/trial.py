"""Tries a plan on the inputs that may have a say in it. Every error is a share of its limit."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from enginesmith.common.base import progress
from enginesmith.common.base.arrays import Runner, spaced
from enginesmith.common.gates.evidence import HARDWARE_MARGIN
from enginesmith.common.gates.examination import may_miss
from enginesmith.common.gates.gate import Case, Figure, judge, tightest
from enginesmith.common.gates.metrics import Metric
from enginesmith.common.gates.probing import Probing

AIM = 1 - HARDWARE_MARGIN
UNDER = 0.93  # Of the aim, since a score predicts an error only so well
MOST_TIGHTER = 10  # Times less error at one step. Past that a miss is no measure, as NaN is none.
USUAL_TRIALS = 3  # The cheapest plan, a tighter one, and one to mend the step between them
# Other photos' errors were 1.0 to 1.5 times the derived ones', and most where those varied most.
_LEAST_TAIL, _MOST_TAIL = 1.2, 1.5


@dataclass
class Trial:
    errors: dict[Case, float] = field(default_factory=dict)
    figure: Figure = field(default_factory=lambda: Figure("", 0, 1))  # The tightest, on a sample
    hardest: Figure = field(default_factory=lambda: Figure("", 0, 1))  # The same, on any input
    pooled: Sequence[Figure] | None = None  # None until the trial is complete
    worst: float = 0  # What a gate would find
    likely: float = 0  # That, or what the next input may have


class Panel:
    """A trial runs a few of the samples, those derived, and whatever has missed before."""

    def __init__(
        self,
        cases: Sequence[Case],
        derived: Sequence[Case],
        others: Sequence[Case],
        probing: Probing,
        metrics: Sequence[Metric],
        most: int,
    ) -> None:
        """`cases` are the planning samples', of which `most` are always run."""
        self.cases, self._derived, self.metrics = cases, derived, metrics
        self._unlike, self.probing = [*probing.cases, *others], probing
        # A calibrated file flatters the samples, so they may not outnumber the derived ones.
        self._alike = [*spaced(cases, most), *derived]
        self._usual = list(self._alike)

    def tried(self, run: Runner) -> Trial:
        return self._run(Trial(), run, self._usual, "Trying a plan")

    def complete(self, trial: Trial, run: Runner, aim: float) -> None:
        """Adds the other inputs. Those unlike the samples miss most often, and so come first."""
        trial.pooled = ()
        if self._run(trial, run, self._unlike, "Trying it on unusual inputs").likely <= aim:
            if pooled := [metric for metric in self.metrics if metric.pooled]:
                trial.pooled = judge("", "a plan", self.cases, run, pooled).gate.figures
                missed = (f for f in trial.pooled if f.value > f.limit)
                trial.hardest = next(missed, trial.hardest)
            self._run(trial, run, self.cases, "Trying it on the other samples")
        others = (case for case in trial.errors if case not in self._usual)
        if (worst := max(others, key=trial.errors.__getitem__, default=None)) is not None:
            self._usual += [worst] if trial.errors[worst] > aim else []

    def _run(self, trial: Trial, run: Runner, cases: Sequence[Case], title: str) -> Trial:
        errors = trial.errors
        for case in progress.track([case for case in cases if case not in errors], title):
            figure = tightest(run, case, self.metrics)
            if figure.limit_used > AIM and case in self.probing.cases:
                figure = tightest(run, self.probing.widened(case), self.metrics)
            errors[case] = figure.limit_used
            if case in self.cases and figure.limit_used >= trial.figure.limit_used:
                trial.figure = figure
            trial.hardest = max(trial.hardest, figure, key=lambda each: each.limit_used)
        derived = sorted(errors[case] for case in self._derived)
        trial.worst = max(
            *(error for case, error in errors.items() if case not in self._derived),
            *(figure.limit_used for figure in trial.pooled or () if not math.isnan(figure.value)),
            math.inf if math.inf in derived else 0,
            *derived[::-1][may_miss(len(derived)) :],
        )
        alike = [errors[case] for case in self._alike]
        trial.likely = max(trial.worst, likely_error(alike))
        return trial


def tightening(error: float, aim: float) -> float:
    """The factor by which the next plan's error is to be lower than one that missed."""
    return max(UNDER * aim / error, 1 / MOST_TIGHTER)


def likely_error(errors: Sequence[float]) -> float:
    """That of nine in ten, with room for other inputs.

    The worst has to be within its limit too, unless it lies as far out as a flipped choice does.
    """
    high = float(np.quantile(errors, 0.9, method="nearest"))
    return min(max(AIM * max(errors), _LEAST_TAIL * high), _MOST_TAIL * high)
