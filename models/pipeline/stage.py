"""A stage makes a file, judges it, and enters it in the report."""

import abc
from pathlib import Path

from enginesmith.common.delivery.delivery import Delivery
from enginesmith.common.export.recipe import Illustrator
from enginesmith.common.gates.gate import Finding, Gate
from enginesmith.common.gates.results import Results
from enginesmith.common.report.report import Place, Report


class Stage(abc.ABC):
    name: str  # Also its gate's, and the word in `--until` and `--reuse-`
    compares: str
    advice = ""  # For a file that fails
    settings: object = None  # The choices that decide its file and verdict, for resuming
    graph = ""  # Its name, if the run has several
    reuse: Path | None = None  # The user's file, which is taken in place of making one
    plan: Path | None = None  # The user's file that says how to make it
    skip = ""  # A reason not to judge it
    pictures: Illustrator | None = None  # Draws its worst sample, for the report's page
    # What its gate has seen of the FP32 graph and of the narrow one
    results: tuple[Results | None, Results | None] = None, None
    passed_at: tuple[Path, Place] | None = None  # Its file, if that was judged on a GPU

    def make(self) -> None:  # noqa: B027
        """Writes the file, if the stage has one."""

    def adopt(self, source: Path) -> None:
        """Takes the user's file in place of making one."""
        raise NotImplementedError

    def inspect(self) -> list[Gate]:
        """The checks that need no samples, which are never skipped."""
        return []

    @abc.abstractmethod
    def judge(self) -> Finding:
        """Reads the file back, so that what is judged is what is shipped."""

    def enter(self, report: Report, gate: Gate) -> Gate:
        """Adds the stage's own facts to the report, and returns the gate to record."""
        return gate

    def run(self, delivery: Delivery) -> None:
        """Raises GateError if the file fails."""
        self.adopt(self.reuse) if self.reuse else self.make()
        self.conclude(delivery)

    def conclude(self, delivery: Delivery) -> None:
        """Judges the file that is there, and records the verdict."""
        report = delivery.report_of(self.graph)
        for gate in self.inspect():
            delivery.require(self.enter(report, gate), self.advice, self.graph)
        skipped = Finding(Gate(self.name, self.compares, "not run", reason=self.skip))
        found = skipped if self.skip else self.judge()
        report.details.illustrate(found, self.pictures)
        delivery.require(self.enter(report, found.gate), self.advice, self.graph)
        if self.passed_at and found.gate.status == "passed":
            delivery.has_passed(*self.passed_at)
