"""The stage that takes an FP32 graph to narrow floats: FP16 or BF16."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import onnx_ir as ir

from enginesmith.common.base import progress
from enginesmith.common.base.arrays import Sample
from enginesmith.common.base.errors import InputError
from enginesmith.common.base.memory import release_memory
from enginesmith.common.gates.coverage import Criteria
from enginesmith.common.gates.examination import has_margin
from enginesmith.common.gates.gate import Finding, Gate
from enginesmith.common.gates.results import Results
from enginesmith.common.gates.trials import Trials, trials_of
from enginesmith.common.graph.contract import Contract, Range, adopted, carried_in
from enginesmith.common.graph.files import load_model, save_model
from enginesmith.common.graph.modules import label
from enginesmith.common.graph.passes.portable import portable
from enginesmith.common.graph.passes.raise_opset import raised
from enginesmith.common.graph.prepare import prepare
from enginesmith.common.graph.products import is_product
from enginesmith.common.precision.blocklist import convert_by_blocklist
from enginesmith.common.precision.carried import narrow_carried
from enginesmith.common.precision.convert import Converter
from enginesmith.common.precision.formats import BF16, FP16, FP32, Format
from enginesmith.common.precision.layout import Layout
from enginesmith.common.precision.options import MIN_FP16_SHARE, Fp16Options
from enginesmith.common.precision.plan import Choice, Plan, plan_as_json, plan_text, read_plan
from enginesmith.common.precision.planner import Planner, pinned
from enginesmith.common.precision.share import format_of, quantisation_of, why_nothing_converts
from enginesmith.common.report.report import Report
from enginesmith.common.runners.survey import fill_in_types
from enginesmith.models.pipeline.graph_gate import GraphGate, comparing
from enginesmith.models.pipeline.stage import Stage

PLAN_ENDING = ".plan.json"
_BF16_OPSET, _BF16_CONVOLUTIONS_OPSET = 13, 22


class PrecisionStage(Stage):
    may_raise_opset = True  # To one that has the format
    tightness = 1.0  # The share of the limits that the planner may use. The gate has them whole.

    def __init__(
        self,
        narrow: Format,
        files: tuple[Path, Path, Path],
        samples: Sequence[Sample],
        criteria: Criteria,
        options: Fp16Options,
        axes: Mapping[str, Range] | None = None,
    ) -> None:
        """`files` are the FP32 graph, the graph to write, and its plan. `axes` add ranges."""
        self.name, self.compares = narrow.name, comparing(narrow)
        self.settings = criteria, options
        options.require_fit_for(narrow.name)
        self._source, self._target, self._plan_file = files
        self._narrow, self._samples, self._criteria = narrow, samples, criteria
        self._options, self._axes = options, axes
        self._planner: Planner | None = None
        self._gate: GraphGate | None = None
        self._untried: list[Plan] = []  # That of the file and those to follow, before any search
        self._passed: Plan | None = None  # One that passed, with too little margin
        self._min_share = MIN_FP16_SHARE if options.min_share is None else options.min_share
        self._pins: dict[ir.Node, str] = {}
        self._how: dict[str, Any] = {}  # For the report

    @functools.cached_property
    def _model(self) -> ir.Model:
        model = prepare(load_model(self._source))
        if self._axes:
            Contract.of(model).with_ranges(self._axes).write_into(model)
        return model

    @functools.cached_property
    def _graph(self) -> ir.Model:
        """The one that is converted."""
        own, needed = self._model.opset_imports[""], self._opset()
        if kind := quantisation_of(self._model):
            raise InputError(
                f"The graph is {kind} already, and converting it would part its products from "
                "their DequantizeLinear nodes. Build it as it is, with `enginesmith build` or "
                "--precision fp32, or give the float graph that it was made from."
            )
        if own < needed and not self.may_raise_opset:
            raise InputError(f"This graph needs --opset {needed} or newer for {self._narrow}.")
        graph = raised(self._model, needed)
        fill_in_types(graph, self._samples[0].inputs)
        return graph

    def _opset(self) -> int:
        if self._narrow != BF16:
            return 0
        kinds = {node.op_type for node in self._model.graph.all_nodes() if is_product(node)}
        return _BF16_CONVOLUTIONS_OPSET if kinds - {"Einsum", "Gemm", "MatMul"} else _BF16_OPSET

    def make(self) -> None:
        model, options = self._graph, self._options
        layout, self._pins = Layout(model, self._narrow), pinned(model, options.keep_fp32)
        if not layout.nodes:
            raise InputError(f"There is nothing to convert: {why_nothing_converts(model)}.")
        self._how = {"strategy": "saved plan" if options.plan else options.strategy}
        if options.plan and self._narrow == FP16:
            self._apply(_with_pins(read_plan(options.plan, model), self._pins, layout))
        elif options.plan:
            self._apply(self._saved_plan(options.plan))
        elif options.strategy == "blocklist":
            self._write(convert_by_blocklist(model, self._pins))
        else:
            pins = {node: choice.reason for node, choice in self._choices().items()}
            criteria = self._criteria.scaled(self.tightness)
            self._planner = Planner(layout, self._samples, Contract.of(model), criteria, pins)
            self._untried = self._planner.untried_plans()
            if self.tightness < 1:  # The quick plans have had their turn.
                self._untried = self._untried[-1:] if self._planner.takes_hours else []
            self._apply(next(iter(self._untried), None) or self._searched_plan())

    def _searched_plan(self) -> Plan:
        assert self._planner is not None
        return self._planner.searched_plan(self._min_share)

    def _choices(self) -> dict[ir.Node, Choice]:
        """Those that the user's patterns make."""
        patterns = {FP16: self._options.keep_fp16, FP32: self._options.keep_fp32}
        return {
            node: Choice(kept, reason)
            for kept, globs in patterns.items()
            for node, reason in pinned(self._graph, globs).items()
        }

    def _saved_plan(self, path: Path) -> Plan:
        plan = read_plan(path, self._graph, self._narrow)
        pins = {
            str(node.name): choice
            for node, choice in self._choices().items()
            if plan.format_of(node) != FP32
        }
        rescaled = {
            name: rescale
            for name, rescale in plan.rescaled.items()
            if name not in pins or pins[name].format == FP16
        }
        return dataclasses.replace(plan, chosen={**plan.chosen, **pins}, rescaled=rescaled)

    def adopt(self, source: Path) -> None:
        model = adopted(source, Contract.of(self._model), carried_in(self._model))
        if (found := format_of(prepare(model.clone()))) != self._narrow:
            raise InputError(
                f"--reuse-{self.name} needs an {self._narrow} graph, and {source} is {found}: none "
                f"of its tensors is {self._narrow}."
            )
        self._trials.sweep_the_ranges()  # Our own conversions change no arithmetic on sizes.
        self._write(model)

    def _write(self, model: ir.Model) -> None:
        """The file claims no more than will be tried."""
        tried, own = self._trials.contract, Contract.of(model)
        if own.with_limits_of(tried) != own:
            own.with_limits_of(tried).write_into(model)
        save_model(portable(model).model, self._target)

    @functools.cached_property
    def _trials(self) -> Trials:
        return self._new_trials()

    def _new_trials(self) -> Trials:
        """Their reference is the user's own graph, at its own opset."""
        if self._planner and self._graph is self._model:
            return self._planner.trials
        return trials_of(self._model, self._samples, Contract.of(self._model))

    def judge(self) -> Finding:
        if self._planner:
            self._how["held_out"] = self._planner.held_out
        gate = self._gate = GraphGate((self._source, self._model), self._target, self._narrow)
        found = gate.judge(self._trials, self._criteria)
        if found.gate.status != "failed":
            # Unless a share was asked for, no blame falls on what no plan can convert.
            able = 1 if self._options.min_share is not None else gate.share.convertible
            found = gate.with_share(found, self._min_share * able)
        self.advice = self._advice(found, gate) if found.gate.status == "failed" else ""
        return found

    def _advice(self, found: Finding, gate: GraphGate) -> str:
        if found.cause == "share" and (node := gate.largest_unconverted):
            plan = self._how.get("plan", {})
            kept = ((f, e) for f in (FP32, FP16) for e in plan.get(f.name, ()))
            why = (f"{f}: {entry['reason']}" for f, entry in kept if entry["node"] == node.name)
            state = next(why, f"not {self._narrow}")
            return f"The {label(node)} is {state}. To accept that, lower --min-share."
        if self._how.get("strategy") != "measured":
            return "Let the planner search instead." if self._how else ""
        if found.cause == "limits":
            return (
                f"That is the best that was found with {self._min_share:.0%} of multiply-adds in "
                f"{self._narrow}. Use a larger budget or limit, or FP32."
            )
        return (
            "The samples and the budget are not the cause. Pin the node at fault with --keep-fp32."
        )

    def improve(self, found: Finding) -> bool:
        passes = found.gate.status == "passed"
        if self._planner and self._untried and not (passes and has_margin(found)):
            judged = self._untried.pop(0)
            self._passed = judged if passes else self._passed
            if self._untried or not (self._passed and self._planner.takes_hours):
                lacking = "it has too little margin" if passes else found.gate.reason
                step = "Keeping more in FP32" if self._untried else "Searching"
                progress.note(f"That plan is not enough: {lacking}. {step}.")
                self._gate = self._trials.used = None
                self._apply(next(iter(self._untried), None) or self._searched_plan())
                return True
        self._untried = []
        if self._passed and not passes:
            self._apply(self._passed)
            self._passed = None
            return True
        return False

    def enter(self, report: Report, gate: Gate) -> Gate:
        gate = self._gate.enter(report, gate) if self._gate else gate
        report.contract = self._trials.contract.stored()
        if self._gate and gate.status == "passed":
            self.results = exact, _ = Results(), self._gate.results
            for case in (*self._trials.cases, *self._trials.others, *self._trials.probes):
                exact.add(case.sample.inputs, case.expected)
        if report.precision:
            report.precision = dataclasses.replace(report.precision, **self._how)
        return gate

    def _converted(self, plan: Plan) -> ir.Model:
        return Converter(self._graph)(plan)

    def _apply(self, plan: Plan) -> None:
        if self._planner and self._narrow == BF16:
            plan = self._planner.with_fp16(plan, self._pins)
        release_memory()
        with progress.task(f"Writing the {self._narrow} graph"):
            self._write(narrow_carried(self._converted(plan)).model)
        release_memory()
        self._how["plan"] = plan_as_json(plan, self._graph)
        self._plan_file.write_text(plan_text(self._how["plan"]), encoding="utf-8")


def _with_pins(plan: Plan, pins: dict[ir.Node, str], layout: Layout) -> Plan:
    if not pins:
        return plan
    named = {node.name: node for node in layout.model.graph.all_nodes()}
    kept = pins | {named[name]: choice.reason for name, choice in plan.chosen.items()}
    return layout.plan(kept, {named[name]: rescale for name, rescale in plan.rescaled.items()})
