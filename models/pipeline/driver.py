"""Runs the stages of an export, whatever its target, and delivers their files together."""

import abc
from collections.abc import Iterator, Sequence
from pathlib import Path

from enginesmith.common.base.memory import release_memory
from enginesmith.common.delivery.delivery import Delivery, delivering
from enginesmith.common.export.recipe import Recipe
from enginesmith.common.report.report import Report
from enginesmith.models.pipeline.resuming.saved_stages import resuming
from enginesmith.models.pipeline.stage import Stage


class Pipeline(abc.ABC):
    stem: Path  # Every file's name is this and an ending.
    endings: Sequence[str]  # Those that are to be found free before any work is done
    report: Report
    recipes: Sequence[Recipe] = ()  # If each has an identity, an interrupted run resumes.

    @abc.abstractmethod
    def stages(self, delivery: Delivery) -> Iterator[Stage]:
        """One at a time: each has passed, and has freed its memory, when the next is asked for."""

    def finish(self, delivery: Delivery) -> None:  # noqa: B027
        """Adds the files that no stage makes."""

    def run(self) -> Report:
        """Writes the files and the report, or raises and leaves earlier files as they were."""
        with delivering(self.stem, self.endings, self.report) as delivery:
            self._run_stages(delivery)
            self.finish(delivery)
        return self.report

    def _run_stages(self, delivery: Delivery) -> None:
        with resuming(self.stem, self.recipes, delivery) as saved:
            for stage in self.stages(delivery):
                if saved and saved.restore(stage):
                    continue
                release_memory()
                stage.run(delivery)
                if saved:
                    saved.keep(stage)
