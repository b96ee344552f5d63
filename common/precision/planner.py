"""Finds the least that must stay FP32: ranges first, then a search on the output's error."""

from collections.abc import Mapping, Sequence

import onnx_ir as ir

from enginesmith.common.base.arrays import Runner, Sample
from enginesmith.common.base.errors import InputError
from enginesmith.common.gates.coverage import Criteria
from enginesmith.common.gates.gate import Case, attempt, record, with_scales
from enginesmith.common.gates.probing import Probing
from enginesmith.common.gates.trials import Trials, graph_reference
from enginesmith.common.graph.contract import Contract
from enginesmith.common.graph.modules import matches
from enginesmith.common.graph.products import is_product
from enginesmith.common.precision.convert import Converter
from enginesmith.common.precision.formats import FP16
from enginesmith.common.precision.layout import Layout
from enginesmith.common.precision.options import MIN_FP16_SHARE
from enginesmith.common.precision.plan import Choice, Plan
from enginesmith.common.precision.search import AIM, Search, from_ranges
from enginesmith.common.precision.selection import fewest
from enginesmith.common.precision.sensitivity import Group
from enginesmith.common.runners.choose import runner_for
from enginesmith.common.runners.survey import Survey

_HELD_OUT = 4  # One sample in this many, and at least one of two, is kept out of the search.
# A probe that misses is brought to this share of its limits, since a later search moves it again.
_RESCUED, _RESCUES = 0.5, 2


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
        contract: Contract,
        criteria: Criteria,
        pins: Mapping[ir.Node, str],
    ) -> None:
        self._layout, self._pins = layout, pins
        self._missed_probes: list[Case] = []
        count = len(samples) - (max(len(samples) // _HELD_OUT, 1) if len(samples) > 1 else 0)
        self.survey = survey = Survey(layout.model)
        searched = record(survey, samples[:count], "Measuring ranges")
        held = record(survey.interpreter, samples[count:], "Running the held-out samples")
        cases = with_scales(searched + held)
        self._searched, self._held = cases[:count], cases[count:]
        self.trials = Trials(cases, graph_reference(layout.model), contract, layout.model)
        self.trials.used = samples[:count]
        self.trials.cover_the_ranges(survey.ranges)
        self._metrics, _ = criteria.covering(cases)
        self._sources = samples[:count]
        self._variants: list[Case] | None = None

    @property
    def held_out(self) -> tuple[str, ...]:
        """The samples that have had no say in any plan."""
        return tuple(case.sample.name for case in self._held)

    @property
    def takes_hours(self) -> bool:
        """Whether a search would."""
        return self._search(Converter(self._layout.model)).takes_hours

    def untried_plans(self) -> list[Plan]:
        """For a costly graph, where a trial would be the gate's own work again. Quickest first."""
        search = self._search(Converter(self._layout.model))
        wider = search.wider_plans() if search.takes_hours else []
        return [search.first_plan(), *wider] if search.is_costly else []

    def searched_plan(self, min_share: float) -> Plan:
        """One that is within the limits, or else the best that leaves `min_share` narrow."""
        convert = Converter(self._layout.model)
        if self._variants is None:
            self._variants = self.trials.derived(self._sources, seed=0, run=self.survey.ranges)
        groups: list[Group] = []
        last = None
        while True:
            plan, aim = self._search(convert).run(min_share, groups)
            if aim is None:  # The gate decides on one that only lacked a margin.
                return last or plan
            if not self._learn_from(runner_for(convert(plan)), aim):
                return plan
            last = plan

    def rough_plan(self) -> Plan:
        """To build on, where other roundings will be far larger. It is seldom searched for."""
        convert = Converter(self._layout.model)
        while True:
            run = runner_for(convert(plan := self._search(convert).first_plan()))
            if attempt(run, self._searched[0], self._metrics) > AIM:
                return self.searched_plan(MIN_FP16_SHARE)
            if not self._learn_from_probes(run):
                return plan

    def with_fp16(self, plan: Plan, pins: Mapping[ir.Node, str]) -> Plan:
        """A BF16 plan whose FP32 nodes are FP16, wherever that holds them and is exact enough."""
        half = Layout(self._layout.model, FP16)
        kept, rescaled = from_ranges(half, self.survey)
        wide = half.plan({**kept, **dict.fromkeys(rescaled, ""), **pins}, {}).chosen
        able = {node.name for node in half.slots} - wide.keys()
        chosen = {n: Choice(FP16, c.reason) if n in able else c for n, c in plan.chosen.items()}
        if chosen == plan.chosen:
            return plan
        convert, lighter = Converter(half.model), Plan(plan.usual, chosen, plan.rescaled)
        before, after = runner_for(convert(plan)), runner_for(convert(lighter))
        for case in (*self._searched, *self._held, *self.trials.others):
            error = attempt(after, case, self._metrics)
            if error > AIM and error > attempt(before, case, self._metrics):
                return plan
        return plan if any(self._probing.misses(after, AIM)) else lighter

    @property
    def _probing(self) -> Probing:
        return self.trials.probing(self._metrics, rounds=True)

    def _learn_from(self, run: Runner, aim: float) -> bool:
        """Whatever shows that a plan was fitted too closely joins the search, and tests no more."""
        for case in (*self._held, *self.trials.others):
            if case not in self._searched and attempt(run, case, self._metrics) > aim:
                self.trials.used = None if case in self._held else self.trials.used
                self._held = [other for other in self._held if other is not case]
                self._searched.insert(0, case)
                self.survey.ranges(case.sample.inputs)
                return True
        return self._learn_from_probes(run)

    def _learn_from_probes(self, run: Runner) -> bool:
        for probe in self._probing.cases:
            tries = self._missed_probes.count(probe)
            if tries < _RESCUES and self._probing.miss(probe, run, AIM):
                self._missed_probes.append(probe)
                self.survey.ranges(probe.sample.inputs)
                self._pins = {**self._rescuers(probe), **self._pins}
                return True
        return False

    def _rescuers(self, probe: Case) -> dict[ir.Node, str]:
        """The nodes that have to stay FP32 for a probe's results to be within its limits."""
        convert = Converter(self._layout.model)
        search = self._search(convert)

        def holds(kept: Mapping[ir.Node, str]) -> bool:
            run = runner_for(convert(search.plan_with(kept)))
            return not self._probing.miss(probe, run, _RESCUED)

        reason = f"keeps the result right on {probe.sample.name}"
        # What holds no multiply-add is tried first, so that products come last.
        nodes = sorted(self._layout.slots, key=is_product)
        needed = fewest(nodes, lambda some: holds(dict.fromkeys(some, reason)))
        return dict.fromkeys(needed, reason)

    def _search(self, convert: Converter) -> Search:
        cases = self._searched, self._variants or ()
        return Search(convert, self._layout, self.survey, cases, self._metrics, self._pins)
