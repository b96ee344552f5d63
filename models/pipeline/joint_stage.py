"""Plans a set's graphs, and tries the plans together before any file is judged."""

import math
from collections.abc import Sequence

from enginesmith.common.base import progress
from enginesmith.common.base.memory import release_memory
from enginesmith.common.delivery.delivery import Delivery
from enginesmith.common.export.recipe_set import Chain
from enginesmith.common.gates.results import Results
from enginesmith.common.planning.split import split
from enginesmith.common.planning.trial import AIM, MOST_TIGHTER, USUAL_TRIALS
from enginesmith.models.pipeline.chain_stage import ChainStage
from enginesmith.models.pipeline.graph_run import GraphRun

_TIGHTENED = "The first plans missed these limits together, so they were tightened."


class JointStage(ChainStage):
    """Errors that each graph may have can add up. It ends with each graph's gate and its own."""

    def __init__(self, chain: Chain, runs: Sequence[GraphRun], delivery: Delivery) -> None:
        super().__init__(chain, runs[0].options.precision, runs, delivery)
        self._stages = [run.precision_stage(delivery) for run in runs]
        self.settings = self.settings, [stage.settings for stage in self._stages]

    def make(self) -> None:
        for stage in self._stages:
            stage.make()
        for _ in range(USUAL_TRIALS - 1):
            if not all(stage.has_held for stage in self._stages):
                return  # That graph's gate says why.
            if not AIM < (used := self._limit_used()) <= MOST_TIGHTER:
                return
            progress.note(f"Together the files use {used:.0%} of a limit. Tightening the plans.")
            self._results, self._remarks = Results(), (*self._chain.remarks, _TIGHTENED)
            for stage in self._stages:
                stage.tighten(used)

    def conclude(self, delivery: Delivery) -> None:
        for run in self._runs:
            self._stages[0].conclude(delivery)
            run.note_results(self._stages.pop(0))
            release_memory()
        super().conclude(delivery)

    def _limit_used(self) -> float:
        planning = split(self._chain.samples).planning
        figures = self._judged([c for c in self._cases if c.sample in planning]).gate.figures
        return max((f.limit_used for f in figures if not math.isnan(f.value)), default=0)
