"""From a graph and its samples to plans with 8-bit products, and to their graphs."""

import math
from collections.abc import Mapping, Sequence
from typing import TypeVar

import onnx_ir as ir

from enginesmith.common.base.errors import InputError
from enginesmith.common.gates.coverage import Criteria
from enginesmith.common.gates.gate import Case
from enginesmith.common.gates.independence import digest
from enginesmith.common.gates.trials import Trials
from enginesmith.common.gates.values import claimed_ranges, filling
from enginesmith.common.gates.variants import variants
from enginesmith.common.graph.modules import label
from enginesmith.common.precision.convert import Converter
from enginesmith.common.precision.curve import Point
from enginesmith.common.precision.formats import FP16, FP32, Scaled
from enginesmith.common.precision.layout import Layout
from enginesmith.common.precision.plan import Choice, Plan
from enginesmith.common.precision.planner import Planner
from enginesmith.common.precision.search import AIM
from enginesmith.common.quantisation.calibration import Calibration
from enginesmith.common.quantisation.layers import Layer, find_layers
from enginesmith.common.quantisation.observation import Observer
from enginesmith.common.quantisation.search import LayerSearch
from enginesmith.common.quantisation.writing import quantise
from enginesmith.common.runners import cost

_Item = TypeVar("_Item")

OPSET = 19  # The first with FP8, and with scales in FP16
_HELD_OUT = 4  # One sample in this many. They are the last, since neighbours are often alike.
_FOR_FP16 = 0.5  # Of the limits, at most
_FEWEST_CALIBRATED = 24  # Derived samples make up the number.
_MOST_RARE = 12  # Derived samples that only widen the scales
# The work that each part may take, in multiply-adds; a CPU does about 5e10 in a second.
_CALIBRATING, _RANKING, _ONE_TRIAL, _VERIFYING = 2e12, 2.4e12, 3e11, 8e11
_MOST_JUDGED, _MOST_DERIVED, _FEWEST_RUNS = 8, 24, 24
_JOINING = 2  # Of the cases that miss, in each round


class Quantiser:
    """Calibrates when it is made. It judges no file."""

    def __init__(
        self,
        layout: Layout,
        to: Scaled,
        trials: Trials,
        criteria: Criteria,
        pins: Mapping[ir.Node, Choice],
        saved: Plan | None = None,
    ) -> None:
        """`layout` is the graph's for FP16. With a `saved` plan, only that can be converted."""
        self._model, self._to, self._trials, self._pins = layout.model, to, trials, pins
        self._metrics, _ = criteria.covering(trials.cases)
        used, self._held = _split(trials.cases)
        layers, self._refused = find_layers(self._model, to, pins)
        if not layers:
            raise self._nothing_to_quantise()
        halved = Criteria(self._metrics).scaled(_FOR_FP16)
        in_fp32 = {node: choice.reason for node, choice in pins.items() if choice.format == FP32}
        first = [case.sample for case in used[:3]]
        planner = Planner(layout, first, trials.contract, halved, in_fp32)
        self._survey, self._work = planner.survey, cost.work_of(planner.survey)

        used = _spaced(used, max(int(_CALIBRATING / self._work), 4))
        samples = [case.sample for case in used]
        known = {digest(sample.inputs) for sample in (*samples, *first)}
        trials.fitted = {case for case in trials.cases if digest(case.sample.inputs) in known}
        missing = min(int(_CALIBRATING / self._work / 4), _FEWEST_CALIBRATED) - len(samples)
        seen = Observer(self._model, layers)
        others = [case.sample for case in planner.trials.others]  # At the ends of the ranges
        most_rare = max(min(int(_CALIBRATING / self._work / 4), _MOST_RARE), 1)
        others += variants(samples, most_rare, seed=3)
        wider = filling(samples, claimed_ranges([case.sample for case in trials.cases]))
        floors = _spaced(wider, most_rare), [case.sample for case in trials.probes]
        usual = [*samples, *variants(samples, missing, seed=2)]
        seen.watch(self._survey.ranges, usual, others, floors)

        self._base = saved or planner.rough_plan()
        named = {node.name: node for node in self._model.graph.all_nodes()}
        wide = {named[name]: False for name in self._base.rescaled}
        wide |= {named[n]: True for n, c in self._base.chosen.items() if c.format == FP32}
        self._calibration = Calibration(self._model, seen, to, wide)
        self._refused |= self._calibration.refused
        if not self._calibration.fitted:
            raise self._nothing_to_quantise()
        self._search: LayerSearch | None = None
        self._chosen: list[Layer] = []

    @property
    def held_out(self) -> tuple[str, ...]:
        """The samples that calibration did not see."""
        cases = (case for case in self._trials.cases if case not in self._trials.fitted)
        return tuple(case.sample.name for case in cases)

    def searched_plan(
        self, min_share: float, aim: float = AIM, missed: Sequence[Case] = ()
    ) -> Plan:
        """Within `aim` of the limits, or else the best that has `min_share` in 8 bits.

        `missed` are cases that the last plan's file was too far off on.
        """
        search = self._search = self._search or self._new_search()
        while True:
            search.judged += [case for case in missed[:_JOINING] if case not in search.judged]
            self._chosen = search.choose(min_share, aim)
            rest = [
                c for c in (*self._trials.others, *self._trials.cases) if c not in search.judged
            ]
            if search.misses(self._chosen, search.judged, aim):
                break
            # Where that is too much work to do twice, the gate finds them.
            missed = search.misses(self._chosen, rest[: int(_VERIFYING / self._work)], aim)
            if not missed and not self._learn_from_probes(search, aim):
                break
        return self._plan(search)

    def _learn_from_probes(self, search: LayerSearch, aim: float) -> bool:
        probing = self._trials.probing(self._metrics, rounds=True)
        missed = probing.misses(self._calibration.runner(self._chosen), aim)
        new = [case for case, _ in missed if probing.widened(case) not in search.probes]
        search.probes += map(probing.widened, new)
        return bool(new)

    def curve(self) -> list[Point]:
        return self._search.curve(self._chosen) if self._search else []

    def remarks(self) -> list[str]:
        if not self._search or not (found := self._search.odd_one()):
            return []
        return [
            f"{self._to} moves the result of {found[0].sample.name} {found[1]:.0f} times as much "
            "as any other's, so it decides the share. Leave it out if it is unlike real inputs."
        ]

    def converted(self, plan: Plan) -> ir.Model:
        wanted = {name for name, choice in plan.chosen.items() if choice.format == self._to}
        fitted = self._calibration.fitted
        layers = [layer for layer in fitted if all(node.name in wanted for node in layer.nodes)]
        for name in sorted(wanted - {node.name for layer in layers for node in layer.nodes}):
            why = next((reason for node, reason in self._refused.items() if node.name == name), "")
            why = why or "it is no product, or shares its weight or its input with one that is not"
            raise InputError(f"The plan gives {name!r} {self._to}, which it cannot have: {why}.")
        model = Converter(self._model)(plan.in_floats())
        quantise(model, self._calibration, layers)
        return model

    def _new_search(self) -> LayerSearch:
        affordable = max(int(_ONE_TRIAL / self._work), 2)
        judged = _spaced(self._held, min(_MOST_JUDGED, affordable // 2))
        # Held-out samples may all be alike, as the parts of one photo are.
        sources = [case.sample for case in _spaced(self._trials.cases, _MOST_DERIVED)]
        count = affordable - len(judged)
        derived = self._trials.derived(sources, seed=0, most=min(count, _MOST_DERIVED))
        if any(metric.pooled for metric in self._metrics):
            judged = list(self._trials.cases)
        shares = {layer: self._survey.share(layer.nodes) for layer in self._calibration.fitted}
        runs = max(int(_RANKING / self._work), _FEWEST_RUNS)
        return LayerSearch(self._calibration, shares, (judged, derived), self._metrics, runs)

    def _plan(self, search: LayerSearch) -> Plan:
        choices = {node: Choice(FP16, reason) for node, reason in self._refused.items()}
        for layer, fitted in self._calibration.fitted.items():
            if (impact := search.ranking.impact(layer)) is None:
                reason = f"{self._to} moves its result by {fitted.error:.2g}"
            else:
                reason = f"{self._to} here moves the output by {impact:.2g} of the budget"
            reason += f", for {100 * search.share([layer]):.2g} % of the multiply-adds"
            is_chosen = layer in self._chosen
            reason += "; its input is smoothed" * (is_chosen and fitted.factors is not None)
            choices |= dict.fromkeys(layer.nodes, Choice(self._to if is_chosen else FP16, reason))
        chosen = {str(node.name): choice for node, choice in (choices | dict(self._pins)).items()}
        return Plan(FP16, chosen | dict(self._base.chosen), self._base.rescaled, self._to)

    def _nothing_to_quantise(self) -> InputError:
        causes = [f"The {label(node)} cannot: {why}." for node, why in self._refused.items()]
        causes += ["Others are pinned."] * bool(self._pins)
        return InputError(
            f"No node of the graph can be {self._to}. That takes a Conv, ConvTranspose, Gemm or "
            f"MatMul with a stored float32 weight. {' '.join(causes[:2])}".rstrip()
        )


def _split(cases: Sequence[Case]) -> tuple[list[Case], list[Case]]:
    """Those to calibrate with, and those held out. A copy of a sample would not be."""
    distinct = list({digest(case.sample.inputs): case for case in cases}.values())
    if len(distinct) < 2:
        raise InputError(
            "At least 2 different samples are needed, one to calibrate with and one to judge with. "
            "Give 32 or more that are like the real inputs."
        )
    count = len(distinct) - math.ceil(len(distinct) / _HELD_OUT)
    return distinct[:count], distinct[count:]


def _spaced(cases: Sequence[_Item], most: int) -> list[_Item]:
    count = min(most, len(cases))
    return [cases[index * len(cases) // count] for index in range(count)]
