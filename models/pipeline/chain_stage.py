"""Judges a set's files together, as an application runs them. It makes no file."""

import contextlib
import functools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from enginesmith.common.base import progress
from enginesmith.common.export.recipe_set import Chain
from enginesmith.common.gates.evidence import Evidence
from enginesmith.common.gates.gate import Case, Finding, Gate, judge, record
from enginesmith.common.gates.inputs.independence import digest
from enginesmith.common.gates.metrics import Metric
from enginesmith.common.gates.results import Results
from enginesmith.common.gates.trials import require_evidence
from enginesmith.common.planning.split import split
from enginesmith.common.planning.trial import AIM, MOST_TIGHTER, USUAL_TRIALS, tightening
from enginesmith.models.pipeline.stage import Stage
from enginesmith.runtime.model import Model

_PLANNED_AGAIN = "The first plans missed these limits together, so they were tightened."


class ChainStage(Stage):
    # Makes each graph again, with its error times a factor; None if the plans are not ours
    plan_again: Callable[[float], None] | None = None
    _new_plans = 0

    def __init__(
        self,
        chain: Chain,
        files: tuple[str, str],
        openers: Mapping[str, Callable[[], Model]],
        metrics: Sequence[Metric],
        unable: str = "",
    ) -> None:
        """`files` are their stage's name and their description. `unable` is why none can run."""
        self.name, self.compares = f"{files[0]}_{chain.name}", chain.compares.format(files[1])
        self._chain, self._openers, self._metrics, self._unable = chain, openers, metrics, unable
        self._results = Results()
        self.settings = metrics, chain.run, [digest(sample.inputs) for sample in chain.samples]

    def make(self) -> None:
        """Errors that each graph may have can add up, so the plans are also tried together."""
        planning = split(self._chain.samples).planning
        while self.plan_again and not self._unable and self._new_plans + 1 < USUAL_TRIALS:
            figures = self._judged([c for c in self._cases if c.sample in planning]).gate.figures
            used = max((f.limit_used for f in figures if not math.isnan(f.value)), default=0)
            if not AIM < used <= MOST_TIGHTER:
                return
            progress.note(f"Together the files use {used:.0%} of a limit. Planning again.")
            self._new_plans += 1
            self._results = Results()
            self.plan_again(tightening(used, AIM))

    def judge(self) -> Finding:
        if self._unable:
            return Finding(Gate(self.name, self.compares, "not run", reason=self._unable))
        found = self._judged(self._cases)
        used = [f.limit_used for f in found.gate.figures if f.is_judged and f.limit > 0]
        evidence = Evidence(
            len({digest(case.sample.inputs) for case in self._cases}),
            margin=1 - max(used) if used and found.gate.status == "passed" else None,
            remarks=(*self._chain.remarks, *([_PLANNED_AGAIN] if self._new_plans else [])),
        )
        return Finding(replace(found.gate, evidence=evidence))

    @functools.cached_property
    def _cases(self) -> list[Case]:
        cases = record(self._chain.reference, self._chain.samples, "Running the reference")
        require_evidence(cases)
        return cases

    def _judged(self, cases: Sequence[Case]) -> Finding:
        with contextlib.ExitStack() as stack:
            models = {name: stack.enter_context(opened()) for name, opened in self._openers.items()}
            for model in models.values():
                model.holds_to_ranges = False  # A sample may lie outside them.
            run = functools.partial(
                self._chain.run, {n: m.with_own_floats for n, m in models.items()}
            )
            return judge(self.name, self.compares, cases, self._results.keeping(run), self._metrics)
