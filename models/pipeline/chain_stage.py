"""Judges a set's files together, as an application runs them. It makes no file."""

import contextlib
import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from enginesmith.common.base import progress
from enginesmith.common.export.recipe_set import Chain
from enginesmith.common.gates.evidence import Evidence
from enginesmith.common.gates.gate import Finding, Gate, judge, record
from enginesmith.common.gates.independence import digest
from enginesmith.common.gates.metrics import Metric
from enginesmith.common.gates.trials import require_evidence
from enginesmith.models.pipeline.stage import Stage
from enginesmith.runtime.model import Model

_NEW_PLANS = 2
# New plans lower the error by at least the first factor. A miss by over the second is past repair.
_LEAST, _MOST = 1.25, 8
_PLANNED_AGAIN = "The first plans missed this gate, so its samples have had a say in these."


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
        self.settings = metrics, chain.run, [digest(sample.inputs) for sample in chain.samples]

    def make(self) -> None:
        pass

    def adopt(self, source: Path) -> None:
        raise NotImplementedError

    def judge(self) -> Finding:
        if self._unable:
            return Finding(Gate(self.name, self.compares, "not run", reason=self._unable))
        cases = record(self._chain.reference, self._chain.samples, "Running the reference")
        require_evidence(cases)
        with contextlib.ExitStack() as stack:
            models = {name: stack.enter_context(opened()) for name, opened in self._openers.items()}
            for model in models.values():
                model.holds_to_ranges = False  # A sample may lie outside them.
            run = functools.partial(
                self._chain.run, {n: m.with_own_floats for n, m in models.items()}
            )
            found = judge(self.name, self.compares, cases, run, self._metrics)
        used = [f.limit_used for f in found.gate.figures if f.is_judged and f.limit > 0]
        evidence = Evidence(
            len({digest(case.sample.inputs) for case in cases}),
            margin=1 - max(used) if used and found.gate.status == "passed" else None,
            remarks=(*self._chain.remarks, *[_PLANNED_AGAIN] * bool(self._new_plans)),
        )
        return Finding(replace(found.gate, evidence=evidence))

    def improve(self, found: Finding) -> bool:
        """Errors that each graph may have can add up past the limits of the whole."""
        used = max((figure.limit_used for figure in found.gate.figures), default=0)
        if not self.plan_again or not 1 < used <= _MOST or self._new_plans == _NEW_PLANS:
            return False
        progress.note(f"Together the files are not enough: {found.gate.reason}. Planning again.")
        self._new_plans += 1
        self.plan_again(1 / max(used, _LEAST))
        return True
