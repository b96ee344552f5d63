"""Finds the least that must stay FP32: ranges first, then a search on the output's error."""

from collections.abc import Mapping, Sequence

import onnx_ir as ir

from enginesmith.common.base.arrays import Sample
from enginesmith.common.base.errors import InputError
from enginesmith.common.gates.gate import record
from enginesmith.common.gates.metrics import Metric
from enginesmith.common.graph.modules import matches
from enginesmith.common.precision.convert import Converter
from enginesmith.common.precision.layout import Layout
from enginesmith.common.precision.plan import Plan
from enginesmith.common.precision.search import Search, attempt
from enginesmith.common.precision.sensitivity import Group
from enginesmith.common.runners.choose import runner_for
from enginesmith.common.runners.survey import Survey

_HELD_OUT = 4  # One sample in this many, and at least one of two, is kept out of the search.


def pinned(model: ir.Model, patterns: Sequence[str]) -> dict[ir.Node, str]:
    """The nodes that `--keep-fp32` names. A pattern that names none is a mistake."""
    pins: dict[ir.Node, str] = {}
    for pattern in patterns:
        nodes = [node for node in model.graph.all_nodes() if matches(node, pattern)]
        if not nodes:
            raise InputError(
                f"The pattern {pattern!r} matches no node name, operator or module of the graph. "
                "Patterns are globs, such as 'encoder.layer.3', '*norm*' or 'Softmax'."
            )
        pins |= dict.fromkeys(nodes, f"pinned by the pattern {pattern!r}")
    return pins


class Planner:
    """Measures the graph when it is made, and then gives plans. It judges no file."""

    def __init__(
        self,
        layout: Layout,
        samples: Sequence[Sample],
        metrics: Sequence[Metric],
        pins: Mapping[ir.Node, str],
    ) -> None:
        self._layout, self._metrics, self._pins = layout, metrics, pins
        count = len(samples) - (max(len(samples) // _HELD_OUT, 1) if len(samples) > 1 else 0)
        self._survey = Survey(layout.model)
        self._searched = record(self._survey, samples[:count], "Measuring ranges")
        self._held = record(
            self._survey.interpreter, samples[count:], "Running the held-out samples"
        )
        self.cases = self._searched + self._held

    @property
    def held_out(self) -> tuple[str, ...]:
        """The samples that have had no say in any plan."""
        return tuple(case.sample.name for case in self._held)

    def untried_plan(self) -> Plan | None:
        """For a costly graph, where a trial would be the gate's own work again."""
        search = self._search(Converter(self._layout.model))
        return search.first_plan() if search.is_costly else None

    def searched_plan(self, min_share: float) -> Plan:
        """One that is within the limits, or else the best that leaves `min_share` narrow."""
        convert = Converter(self._layout.model)
        groups: list[Group] = []
        while True:
            plan, met = self._search(convert).run(min_share, groups)
            run, held = runner_for(convert(plan)), self._held if met else []
            missed = next((case for case in held if attempt(run, case, self._metrics) > 1), None)
            if missed is None:
                return plan
            # The plan was fitted too closely. This sample joins the search, and tests no more.
            self._held.remove(missed)
            self._searched.insert(0, missed)
            self._survey(missed.sample.inputs)

    def _search(self, convert: Converter) -> Search:
        return Search(
            convert, self._layout, self._survey, self._searched, self._metrics, self._pins
        )
