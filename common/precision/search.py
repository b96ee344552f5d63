"""Tries plans on a fixed set of samples until one is within the aim."""

import collections
import functools
import math
from collections.abc import Iterator, Mapping, Sequence

import onnx_ir as ir

from enginesmith.common.base import progress
from enginesmith.common.gates import spread
from enginesmith.common.gates.gate import Case, attempt
from enginesmith.common.gates.metrics import Metric
from enginesmith.common.graph.products import is_product
from enginesmith.common.precision import ranges
from enginesmith.common.precision.convert import Converter
from enginesmith.common.precision.fusions import activation
from enginesmith.common.precision.layout import Layout
from enginesmith.common.precision.plan import Plan, Rescale
from enginesmith.common.precision.plan_cost import PlanCost
from enginesmith.common.precision.selection import select
from enginesmith.common.precision.sensitivity import RUINOUS, Group, measure_groups
from enginesmith.common.precision.spots import find_spots
from enginesmith.common.runners import cost
from enginesmith.common.runners.choose import runner_for
from enginesmith.common.runners.interpreter import Hook
from enginesmith.common.runners.survey import Survey

AIM = 1 - spread.HARDWARE_MARGIN  # Of the limits, for every sample and nine in ten like them
# A graph that needs this share of its multiply-adds in FP32 is ill-conditioned all over, and which
# nodes matter depends on the input. A plan that just fits these inputs then misses on others,
# so it gets a lower aim, and none of its variants may be over the usual one.
_MUCH, _CAUTIOUS_AIM = 0.1, 0.4
_LONG_TAIL = 4  # So is one that needs any, if its worst error is this many times the usual one.
_FAR_BETTER = 0.7
# A size that is off by one ruins a result, and only on some inputs, so a search may not see it.
_MOST_FOR_SIZES = 0.5  # Of the multiply-adds
_SEARCH_WORK = 1.2e12  # Sets the number of sensitivity passes
_PASSES = (16, 128)
_PANEL = 4  # The worst variants, beyond those that may be over the aim, stand in for them all.


class Search:
    """`cases` have to be within the limits. `variants` show how much the next input may differ."""

    def __init__(
        self,
        convert: Converter,
        layout: Layout,
        survey: Survey,
        cases: tuple[Sequence[Case], Sequence[Case]],
        metrics: Sequence[Metric],
        pins: Mapping[ir.Node, str],
    ) -> None:
        self._convert, self._layout, self._survey = convert, layout, survey
        self._judged, self._metrics = set(cases[0]), metrics
        self._cases = [*cases[0], *cases[1]]
        self._kept, self._rescaled = from_ranges(layout, survey)
        # Where a pass takes many seconds, what costs no multiply-add is not left to be found.
        self._work = cost.work_of(survey)
        self.is_costly = self._work > cost.SECONDS_OF_WORK
        margin = layout.tail() if self.is_costly else {}
        # The fewest passes, and about as many trials
        self.takes_hours = 2 * _PASSES[0] * self._work > 3600 * cost.WORK_PER_SECOND
        self._kept = margin | self._kept | dict(pins)
        self._tried: dict[frozenset[str], dict[Case, float]] = collections.defaultdict(dict)
        self.cost = PlanCost(layout, survey)
        self._slowdowns: dict[frozenset[ir.Node], float] = {}
        self._choices: dict[frozenset[str], list[Group]] = {}  # That gave each of those plans

    def first_plan(self) -> Plan:
        """What needs no trial: the ranges' verdicts and the pins."""
        return self._plan([])

    def wider_plans(self) -> list[Plan]:
        """Those that keep more in FP32 and cost no multiply-add, the quickest first."""
        plans = map(self.plan_with, (self._free_margin(), self._layout.between_products()))
        return sorted(plans, key=lambda plan: float(self.cost(plan)))

    def plan_with(self, kept: Mapping[ir.Node, str]) -> Plan:
        return self._layout.plan({**kept, **self._kept}, self._rescaled)

    def run(self, min_share: float, groups: list[Group]) -> tuple[Plan, float | None]:
        """The plan, and the share of the limits that the cases are within; None if they miss.

        `groups` holds what earlier searches of this graph measured, and is added to.
        """
        first = self.first_plan()
        with progress.task("Trying the plan that ranges give"):
            if self._likely(first) <= AIM and math.inf not in self._errors(first).values():
                return first, AIM
        settled = {node for node in self._layout.nodes if node.name in first.chosen}
        settled -= self._layout.followers - self._kept.keys()
        spare = 1 - min_share - self._survey.share(settled)
        probed: list[Case] = []
        tried: list[list[Group]] = [[]]
        for is_known in (bool(groups), False):
            # The second time another sample decides, and other nodes may move it.
            if not is_known and (case := self._deciding(self._plan(tried[-1]))) not in probed:
                probed.append(case)
                groups += self._groups(case, settled)
            elif not is_known:
                break
            tried.append(chosen := self._for_likely_inputs(groups, spare, AIM))
            if self._holds(chosen, AIM, self._cases):
                if self._is_ill_conditioned(chosen):
                    safer = self._for_likely_inputs(groups, spare, _CAUTIOUS_AIM)
                    chosen = safer if self._is_safer(safer, chosen) else chosen
                return self._plan(chosen), AIM
        # No plan holds for all like inputs, so the user's own samples decide.
        if found := self._best_for_own(tried, groups, spare):
            return found
        worst = max(self._own(), key=self._errors(self._plan(tried[-1])).__getitem__)
        groups += self._groups(worst, settled) if worst not in probed else []
        tried.append(self._choose(groups, spare, 1, self._own()))
        return self._best_for_own(tried, groups, spare) or (self._plan(tried[-1]), None)

    def _own(self) -> list[Case]:
        return [case for case in self._cases if case in self._judged]

    def _is_ill_conditioned(self, chosen: Sequence[Group]) -> bool:
        errors, share = sorted(self._errors(self.first_plan()).values()), self._share(chosen)
        return share > _MUCH or (share > 0 and errors[-1] > _LONG_TAIL * errors[len(errors) // 2])

    def _is_safer(self, groups: Sequence[Group], than: Sequence[Group]) -> bool:
        """It may miss the cautious aim, and still be far better."""
        if not self._holds(groups, AIM, self._cases):
            return False
        wider, narrower = (self._likely(self._plan(some)) for some in (groups, than))
        return wider <= max(_CAUTIOUS_AIM, _FAR_BETTER * narrower)

    def _share(self, groups: Sequence[Group]) -> float:
        return self._survey.share({node for group in groups for node in group.nodes})

    def _best_for_own(
        self, tried: Sequence[list[Group]], groups: Sequence[Group], spare: float
    ) -> tuple[Plan, float] | None:
        """Where rounding flips choices, more FP32 is not always better, so no plan is forgotten."""
        passed_by = sorted(self._choices.values(), key=self._share)
        candidates = [*tried[::-1], *passed_by]
        for aim in (AIM, 1):
            for chosen in (some for some in candidates if self._holds(some, aim, self._own())):
                fewer = self._choose(groups, spare, aim, self._own())
                return self._plan(fewer if self._holds(fewer, aim, self._own()) else chosen), aim
        return None

    def _for_likely_inputs(self, groups: Sequence[Group], spare: float, aim: float) -> list[Group]:
        """A few variants stand in for all, and those that then miss the aim join them."""
        ranked = self._ranked(self.first_plan())
        panel = {*self._judged, *ranked[: spread.allowed_over(len(ranked)) + _PANEL]}
        while True:
            chosen = self._choose(groups, spare, aim, [c for c in self._cases if c in panel])
            if not self._holds(chosen, aim, list(panel)) or self._holds(chosen, aim, self._cases):
                return chosen
            errors = self._errors(self._plan(chosen))
            if not (missed := {case for case, error in errors.items() if error > aim} - panel):
                return chosen
            panel |= missed

    def _groups(self, case: Case, settled: set[ir.Node]) -> list[Group]:
        def used_with(hook: Hook) -> float:
            rounded = functools.partial(self._survey.interpreter, hook=hook)
            return attempt(rounded, case, self._metrics)

        passes = min(max(int(_SEARCH_WORK / self._work), _PASSES[0]), _PASSES[1])
        spots = find_spots(self._layout, settled, used_with)
        return measure_groups(self._layout, settled, self._rescaled, used_with, passes, spots)

    def _slowdown(self, group: Group) -> float:
        if (key := frozenset(group.nodes)) not in self._slowdowns:
            self._slowdowns[key] = float(self.cost(self._plan([group]))) / self._least_cost - 1
        return self._slowdowns[key]

    @functools.cached_property
    def _least_cost(self) -> float:
        return max(float(self.cost(self.first_plan())), 1)

    def _choose(
        self, groups: Sequence[Group], spare: float, aim: float, cases: Sequence[Case]
    ) -> list[Group]:
        with progress.task("Choosing the nodes that stay FP32") as advance:

            def passes(some: Sequence[Group]) -> bool:
                advance()
                return self._holds(some, aim, cases)

            return [] if passes([]) else select(groups, self._survey, spare, passes, self._slowdown)

    def _holds(self, groups: Sequence[Group], aim: float, cases: Sequence[Case]) -> bool:
        """Stops at the first sign that it does not. What missed is tried first the next time."""
        plan, over = self._plan(groups), spread.allowed_over(len(self._cases))
        self._choices.setdefault(frozenset(plan.chosen), list(groups))
        known, errors = self._tried[frozenset(plan.chosen)], []
        in_turn = sorted((c for c in self._cases if c in cases), key=lambda c: c not in known)
        for case, error in self._each_error(plan, in_turn):
            errors.append(error)
            if error > aim:
                self._cases.insert(0, self._cases.pop(self._cases.index(case)))
                is_fatal = case in self._judged or error == math.inf or aim < AIM < error
                if is_fatal or (over := over - 1) < 0:
                    return False
        are_few = len(cases) == len(self._cases) < spread.ENOUGH
        return not (are_few and aim < 1 and spread.likely_error(errors) > aim)

    def _likely(self, plan: Plan) -> float:
        errors = self._errors(plan)
        return max(
            spread.likely_error(list(errors.values())), *map(errors.__getitem__, self._judged)
        )

    def _deciding(self, plan: Plan) -> Case:
        """The worst case that may not be over the aim."""
        ranked = self._ranked(plan)
        over = spread.allowed_over(len(ranked))
        fatal = self._judged | {c for c, error in self._errors(plan).items() if error == math.inf}
        return next(case for i, case in enumerate(ranked) if i >= over or case in fatal)

    def _ranked(self, plan: Plan) -> list[Case]:
        return sorted(self._cases, key=self._errors(plan).__getitem__, reverse=True)

    def _errors(self, plan: Plan) -> dict[Case, float]:
        return dict(self._each_error(plan, self._cases))

    def _each_error(self, plan: Plan, cases: Sequence[Case]) -> Iterator[tuple[Case, float]]:
        known, candidate = self._tried[frozenset(plan.chosen)], None
        for case in cases:
            if case not in known:
                candidate = candidate or runner_for(self._convert(plan))
                known[case] = attempt(candidate, case, self._metrics)
            yield case, known[case]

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
        return self.plan_with(beside | measured)


def from_ranges(
    layout: Layout, survey: Survey
) -> tuple[dict[ir.Node, str], dict[ir.Node, Rescale]]:
    """The nodes that have to stay FP32 whatever the budget, and the products to rescale."""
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
    if survey.share(sizes := layout.deciding_sizes()) <= _MOST_FOR_SIZES:
        kept = sizes | kept
    return kept, rescaled


def _reason(group: Group) -> str:
    others = (group.among or len(group.nodes)) - 1
    subject = f"with {others} neighbour{'s' * (others > 1)}, " if others else ""
    if group.impact >= RUINOUS:
        return f"{subject}its rounding gives NaN or infinity"
    return f"{subject}its rounding moves the output by {math.sqrt(group.impact):.3g} of the budget"
