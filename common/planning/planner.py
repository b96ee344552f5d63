"""Finds the cheapest plan within the limits, for any format. It judges no file.

The cheapest plan that the ranges allow is tried. If it misses, every site is scored, and the
solver picks the cheapest plan whose score is lower by as much as the trial was over.
"""

import contextlib
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from enginesmith.common.base import progress
from enginesmith.common.base.arrays import Runner
from enginesmith.common.base.errors import InputError
from enginesmith.common.gates.gate import Case, Figure
from enginesmith.common.gates.probing import NARROW_SLACK
from enginesmith.common.planning.cost import Costs
from enginesmith.common.planning.problem import Problem
from enginesmith.common.planning.scores import Scores
from enginesmith.common.planning.sites import Formats, Site
from enginesmith.common.planning.solver import Term, solve, total
from enginesmith.common.planning.trial import AIM, MOST_TIGHTER, UNDER, Trial, tightening
from enginesmith.common.precision.curve import Point
from enginesmith.common.precision.formats import Scaled
from enginesmith.common.precision.plan import Plan

_MOST_TRIALS = 8  # More would be luck, where rounding flips a choice.
_WORTH_A_TRIAL = 0.1  # Of what a plan costs more than the cheapest
_HOPELESS = 2  # Times the limits. Likely errors past it tell no plan from another.
_MOST_PASSES = 4  # Back through the graph at a first miss. Each has its own input and vector.


@dataclass(frozen=True, eq=False)
class _Attempt:
    formats: Formats
    plan: Plan
    trial: Trial
    cost: float


@dataclass(frozen=True)
class Search:
    """The plan that was chosen, and what the trials showed."""

    plan: Plan
    has_held: bool  # Whether it is within the limits on all that it was tried on
    obstacle: Figure | None  # The tightest figure of the dearest cheaper plan that did not hold
    curve: tuple[Point, ...]  # The error at each share that was tried


class Planner:
    def __init__(
        self, problem: Problem, min_share: float, runner: Callable[[Plan], Runner], folder: Path
    ) -> None:
        """`runner` converts the graph by a plan, and emulates it. `folder` is for scratch files."""
        self._problem, self._min_share, self._runner = problem, min_share, runner
        self._panel, self._scores = problem.panel(), Scores(folder)
        self._measured: list[Case] = []
        self._attempts: list[_Attempt] = []
        self._most_attempts = _MOST_TRIALS
        self._likely = AIM  # The error of the plan that was last chosen
        self._read_the_ranges()

    def search(self) -> Search:
        """For a plan within the limits, or else the best that has the least share asked for."""
        return self._ending_with(self._within(AIM))

    def tightened(self, used: float) -> Search:
        """Goes on from the last search, whose plan `used` this share of a limit in a chain."""
        self._most_attempts = len(self._attempts) + _MOST_TRIALS
        return self._ending_with(self._within(tightening(used, AIM) * self._likely))

    def _within(self, aim: float) -> _Attempt:
        """`aim` is a share of the limits."""

        def rank(attempt: _Attempt) -> tuple[float, ...]:
            trial = attempt.trial
            return max(trial.worst, 1), min(max(trial.likely, aim), _HOPELESS), attempt.cost

        while True:
            best = min(self._attempts, key=rank, default=None)
            if formats := self._next(best, aim):
                plan = self._sites.plan(formats, self._reasons())
                trial = self._panel.tried(self._runner(plan))
                self._attempts.append(_Attempt(formats, plan, trial, total(self._cost, formats)))
            elif best and best.trial.pooled is None:
                self._panel.complete(best.trial, self._runner(best.plan), aim)
            elif best:
                return best

    def _ending_with(self, best: _Attempt) -> Search:
        self._likely = min(best.trial.likely, AIM) or AIM
        cheaper = sorted((a for a in self._attempts if a.cost < best.cost), key=lambda a: -a.cost)
        obstacle = next((a.trial.hardest for a in cheaper if a.trial.likely > AIM), None)
        points = {}
        for attempt in self._attempts:
            own = (site for site, to in attempt.formats.items() if to == self._sites.target)
            share, f = round(sum(map(self._problem.survey.share, own)), 4), attempt.trial.figure
            points[share] = Point(share, f.metric, f.value, f.limit)
        curve = tuple(points[share] for share in sorted(points))
        return Search(best.plan, best.trial.worst <= 1, obstacle, curve)

    def _next(self, best: _Attempt | None, aim: float) -> Formats | None:
        """What to try after the `best` so far, if anything is worth it."""
        if best is None:
            return self._solved(math.inf)
        misses = [attempt for attempt in self._attempts if attempt.trial.likely > aim]
        if not misses or len(self._attempts) >= self._most_attempts:
            return None
        if self._attempts[-1] in misses and self._learn_from(self._attempts[-1]):
            return self._solved(math.inf)
        formats = self._tighter(misses, aim) if best in misses else self._looser(best, misses, aim)
        return None if any(attempt.formats == formats for attempt in self._attempts) else formats

    def _tighter(self, misses: Sequence[_Attempt], aim: float) -> Formats:
        last = min(misses, key=self._score)
        return self._solved(self._score(last) * tightening(last.trial.likely, aim) ** 2)

    def _looser(self, best: _Attempt, misses: Sequence[_Attempt], aim: float) -> Formats | None:
        """A plan that holds may be too careful. This one lies between it and the nearest miss."""
        looser = (miss for miss in misses if self._score(miss) > self._score(best))
        ends = best, min(looser, key=self._score, default=best)
        errors = np.clip([end.trial.likely for end in ends], 1e-9, MOST_TIGHTER * aim)
        scores = np.log([self._score(end) + 1e-300 for end in ends])
        formats = self._solved(math.exp(np.interp(math.log(UNDER * aim), np.log(errors), scores)))
        saved, extra = best.cost - total(self._cost, formats), best.cost - self._attempts[0].cost
        return formats if saved > _WORTH_A_TRIAL * extra else None

    def _learn_from(self, miss: _Attempt) -> bool:
        """Scores the sites on its worst inputs. Returns whether it only needed wider ranges."""
        errors, problem = miss.trial.errors, self._problem
        worst = sorted(errors, key=errors.__getitem__, reverse=True)
        if worst[0] in self._measured:
            return False
        if worst[0] not in self._panel.cases:  # Those have been surveyed.
            before = self._settled()
            with contextlib.suppress(InputError):
                problem.survey.ranges(worst[0].sample.inputs)
            self._read_the_ranges()
            if self._settled() != before:
                self._attempts.clear()
                return True
        is_first = not self._measured and not problem.is_large
        count = problem.affordable(_MOST_PASSES, runs_each=5) if is_first else 1
        cases = (worst * count)[:count]
        self._measured += cases
        for case in progress.track(cases, "Scoring the sites"):
            weight = NARROW_SLACK**-2 if case in self._panel.probing.cases else 1
            self._scores.measure(problem.survey.interpreter, self._sites, case, weight)
        self._read_the_scores()
        return False

    def _settled(self) -> object:
        return self._sites.options, {node: r.shifts for node, r in self._sites.rescaled.items()}

    def _read_the_ranges(self) -> None:
        sites = self._sites = self._problem.sites()
        costs, survey = Costs(sites, self._problem.survey), self._problem.survey
        self._cost = [*costs.of_kernels(), *costs.of_arithmetic()]
        self._read_the_scores()
        able = {s: formats[1:] for s, formats in sites.options.items() if sites.target in formats}
        self._lost = [Term(survey.share(s), [[(s, others)]]) for s, others in able.items()]

    def _read_the_scores(self) -> None:
        self._errors = self._scores.terms(self._sites)
        self._solutions: dict[float, Formats] = {}

    def _solved(self, most: float) -> Formats:
        """The cheapest formats whose score is at `most` so much, or else those with the least."""
        if most in self._solutions:
            return self._solutions[most]
        options = self._sites.options
        spare = sum(term.weight for term in self._lost) - self._min_share
        share = self._lost, max(spare, 0)
        errors = [(self._errors, most)] if most < math.inf else []
        with progress.task("Choosing the formats"):
            found = solve(options, self._cost, [share, *errors])
            found = found or solve(options, self._errors, [share])
        self._solutions[most] = found or {site: formats[0] for site, formats in options.items()}
        return self._solutions[most]

    def _score(self, attempt: _Attempt) -> float:
        return total(self._errors, attempt.formats)

    def _reasons(self) -> Mapping[Site, str]:
        """What each site's narrowest format does alone, as the scores share out the first trial."""
        reason, unit = "the cheapest plan has it so", math.nan
        for first in self._attempts[:1]:
            reason = "a plan with it narrower missed the limits"
            unit = max(first.trial.errors.values()) / math.sqrt(self._score(first) or 1)
        reasons = {}
        for site, score in self._scores.alone(self._sites).items():
            to, error = self._sites.options[site][0], unit * math.sqrt(score)
            measured = f"{to} here moves the output by {error:.2g} of the budget"
            reasons[site] = measured if 0 < error < math.inf else reason
            if isinstance(to, Scaled):
                share = self._problem.survey.share(site)
                reasons[site] += f", for {100 * share:.2g} % of the multiply-adds"
        return reasons
