"""Tries plans on a fixed set of samples until one is within the aim."""

import functools
import math
from collections.abc import Mapping, Sequence

import onnx_ir as ir

from enginesmith.common.base import progress
from enginesmith.common.base.arrays import Runner
from enginesmith.common.base.errors import InputError
from enginesmith.common.gates.gate import Case, fault, share_of_limit
from enginesmith.common.gates.metrics import Comparison, Metric
from enginesmith.common.graph.products import is_product
from enginesmith.common.precision import ranges
from enginesmith.common.precision.convert import Converter
from enginesmith.common.precision.fusions import activation
from enginesmith.common.precision.layout import Layout
from enginesmith.common.precision.plan import Plan, Rescale
from enginesmith.common.precision.selection import select
from enginesmith.common.precision.sensitivity import RUINOUS, Group, measure_groups
from enginesmith.common.runners.choose import runner_for
from enginesmith.common.runners.interpreter import Hook
from enginesmith.common.runners.survey import Survey

# The search stops at this share of the budget, because unseen inputs err a little more.
AIM = 0.8
_COMFORTABLE = 0.5  # Above this share, sums and activations are tried in FP32 for a wider margin,
_WORTH_CASTS = 0.92  # and stay so if the error falls to this share of what it was.
# The number of sensitivity passes depends on the graph's work, never on a clock, so that the same
# input always gives the same plan. An element moved is counted as this many multiply-adds.
_ELEMENT_WORK = 60
_SEARCH_WORK = 1.2e12
_PASSES = (16, 128)
# A search of such a graph takes hours, so its first plan has all the margin that is free.
_MINUTES_OF_WORK = 8e12


def attempt(candidate: Runner, case: Case, metrics: Sequence[Metric]) -> float:
    """The largest share of its limit that a metric uses; above 1 fails."""
    try:
        comparison = Comparison(case.sample.inputs, case.expected, candidate(case.sample.inputs))
    except InputError:  # Rounding can send an index out of bounds.
        return math.inf
    if fault(comparison):
        return math.inf
    return max(share_of_limit(metric.measure(comparison), metric.limit) for metric in metrics)


class Search:
    def __init__(
        self,
        convert: Converter,
        layout: Layout,
        survey: Survey,
        cases: Sequence[Case],
        metrics: Sequence[Metric],
        pins: Mapping[ir.Node, str],
    ) -> None:
        self._convert, self._layout, self._survey = convert, layout, survey
        self._cases, self._metrics = list(cases), metrics
        self._kept, self._rescaled = _from_ranges(layout, survey)
        # Where a pass takes many seconds, a wider margin alone is not worth more of them. So what
        # costs no multiply-add and is nearest to the outputs is not left to be found.
        self.is_costly = self._passes() == _PASSES[0]
        margin = layout.tail() if self.is_costly else {}
        if self._work() > _MINUTES_OF_WORK:
            margin = layout.between_products() | margin
        self._kept = margin | self._kept | dict(pins)
        self._tried: dict[frozenset[str], float] = {}

    def first_plan(self) -> Plan:
        """What needs no trial: the ranges' verdicts and the pins."""
        return self._plan([])

    def run(self, min_share: float, groups: list[Group]) -> tuple[Plan, bool]:
        """The plan, and whether it is within the budget on these samples.

        `groups` holds what earlier searches of this graph measured, and is added to.
        """
        first, costly = self.first_plan(), self.is_costly
        with progress.task("Trying the plan that ranges give"):
            reached = self._limit_used(first, math.inf)
            if reached <= (1 if costly else _COMFORTABLE):
                return first, True
            if not costly and reached <= AIM / _WORTH_CASTS:
                wider = self._layout.plan(self._free_margin() | self._kept, self._rescaled)
                better = self._limit_used(wider, 1.0) <= min(_WORTH_CASTS * reached, AIM)
                if better or reached <= AIM:
                    return wider if better else first, True
        settled = {node for node in self._layout.nodes if node.name in first.chosen}
        settled -= self._layout.followers - self._kept.keys()
        spare = 1 - min_share - self._survey.share(settled)
        probed = None if groups else self._cases[0]
        if probed:
            groups += self._groups(probed, settled)
        chosen = self._choose(groups, spare, AIM)
        if not self._within(chosen, AIM) and self._cases[0] is not probed:
            # Another sample is now the worst, and other nodes may move it.
            groups += self._groups(self._cases[0], settled)
            chosen = self._choose(groups, spare, AIM)
        if not self._within(chosen, AIM):
            chosen = self._choose(groups, spare, 1)
        return self._plan(chosen), self._within(chosen, 1)

    def _groups(self, case: Case, settled: set[ir.Node]) -> list[Group]:
        def used_with(hook: Hook) -> float:
            rounded = functools.partial(self._survey.interpreter, hook=hook)
            return attempt(rounded, case, self._metrics)

        return measure_groups(self._layout, settled, self._rescaled, used_with, self._passes())

    def _choose(self, groups: Sequence[Group], spare: float, aim: float) -> list[Group]:
        with progress.task("Choosing the nodes that stay FP32") as advance:

            def passes(some: Sequence[Group]) -> bool:
                advance()
                return self._within(some, aim)

            return [] if passes([]) else select(groups, self._survey, spare, passes)

    def _within(self, groups: Sequence[Group], aim: float) -> bool:
        return self._limit_used(self._plan(groups), 1.0) <= aim

    def _free_margin(self) -> dict[ir.Node, str]:
        """Sums, and activations that subtract nearly equal numbers. They hold no multiply-add."""
        curves = [member for node in self._layout.slots for member in activation(node)]
        sums = [
            node
            for node in self._layout.slots
            if node.op_type == "Add" and not any(v and v.is_initializer() for v in node.inputs)
        ]
        return dict.fromkeys(curves + sums, "widens the margin, and has no multiply-add")

    def _plan(self, groups: Sequence[Group]) -> Plan:
        measured = {node: _reason(group) for group in groups for node in group.nodes}
        beside = {
            node: f"would round the tensors of {product.name}"
            for product in filter(is_product, measured)
            for node in self._layout.beside(product)
        }
        return self._layout.plan(beside | measured | self._kept, self._rescaled)

    def _limit_used(self, plan: Plan, enough: float) -> float:
        """On the worst sample, or the first above `enough`. That sample is tried first next."""
        key = frozenset(plan.chosen)
        if key not in self._tried:
            candidate, worst = runner_for(self._convert(plan)), 0.0
            for case in list(self._cases):
                value = attempt(candidate, case, self._metrics)
                if value > worst:
                    worst = value
                    self._cases.remove(case)
                    self._cases.insert(0, case)
                if worst > enough:
                    break
            self._tried[key] = worst
        return self._tried[key]

    def _passes(self) -> int:
        return min(max(int(_SEARCH_WORK / self._work()), _PASSES[0]), _PASSES[1])

    def _work(self) -> float:
        """Of one pass."""
        total = self._survey.macs.total() + _ELEMENT_WORK * self._survey.elements.total()
        return max(total, 1) / self._survey.runs


def _from_ranges(
    layout: Layout, survey: Survey
) -> tuple[dict[ir.Node, str], dict[ir.Node, Rescale]]:
    kept, rescaled = layout.shape_arithmetic(), {}
    for node in layout.slots:
        if node not in survey.reached:
            kept[node] = "no sample reaches it, so it was not measured"
        elif rescale := ranges.rescale(node, survey, layout.narrow):
            rescaled[node] = rescale
        elif reason := ranges.overflow(node, survey, layout.narrow):
            kept[node] = reason
    for node in layout.slots:
        for endangered, reason in ranges.unseen_dangers(node, layout.narrow):
            kept.setdefault(endangered, reason)
    return kept, rescaled


def _reason(group: Group) -> str:
    others = len(group.nodes) - 1
    subject = f"with {others} neighbour{'s' * (others > 1)}, " if others else ""
    if group.impact >= RUINOUS:
        return f"{subject}its rounding gives NaN or infinity"
    return f"{subject}its rounding moves the output by {math.sqrt(group.impact):.3g} of the budget"
