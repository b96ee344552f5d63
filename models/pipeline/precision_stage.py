"""The stage that takes an FP32 graph to a narrow format."""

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
from enginesmith.common.gates.trials import trials_of
from enginesmith.common.graph.contract import Contract, Range, adopted
from enginesmith.common.graph.files import load_model, save_model
from enginesmith.common.graph.modules import label
from enginesmith.common.graph.passes.portable import portable
from enginesmith.common.graph.prepare import prepare
from enginesmith.common.precision.blocklist import convert_by_blocklist
from enginesmith.common.precision.convert import Converter
from enginesmith.common.precision.formats import Format
from enginesmith.common.precision.layout import Layout
from enginesmith.common.precision.options import MIN_FP16_SHARE, Fp16Options
from enginesmith.common.precision.plan import Plan, plan_as_json, plan_text, read_plan
from enginesmith.common.precision.planner import Planner, pinned
from enginesmith.common.precision.share import format_of, why_nothing_converts
from enginesmith.common.report.report import Report
from enginesmith.common.runners.survey import fill_in_types
from enginesmith.models.pipeline.graph_gate import GraphGate, comparing
from enginesmith.models.pipeline.stage import Stage

PLAN_ENDING = ".plan.json"


class PrecisionStage(Stage):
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
        self._source, self._target, self._plan_file = files
        self._narrow, self._samples, self._criteria = narrow, samples, criteria
        self._options, self._axes = options, axes
        self._planner: Planner | None = None
        self._gate: GraphGate | None = None
        self._untried: Plan | None = None  # While a search could still do better
        self._passed: Plan | None = None  # One that passed, with too little margin
        self._min_share = MIN_FP16_SHARE if options.min_share is None else options.min_share
        self._how: dict[str, Any] = {}  # For the report

    @functools.cached_property
    def _model(self) -> ir.Model:
        model = prepare(load_model(self._source))
        if self._axes:
            Contract.of(model).with_ranges(self._axes).write_into(model)
        return model

    def make(self) -> None:
        model, options = self._model, self._options
        fill_in_types(model, self._samples[0].inputs)
        layout, pins = Layout(model, self._narrow), pinned(model, options.keep_fp32)
        if not layout.nodes:
            raise InputError(f"There is nothing to convert: {why_nothing_converts(model)}.")
        self._how = {"strategy": "saved plan" if options.plan else options.strategy}
        if options.plan:
            self._apply(_with_pins(read_plan(options.plan, model), pins, layout))
        elif options.strategy == "blocklist":
            save_model(portable(convert_by_blocklist(model, pins)).model, self._target)
        else:
            self._planner = Planner(layout, self._samples, Contract.of(model), self._criteria, pins)
            self._untried = self._planner.untried_plan()
            self._apply(self._untried or self._planner.searched_plan(self._min_share))

    def adopt(self, source: Path) -> None:
        model = adopted(source, Contract.of(self._model))
        if (found := format_of(model)) != self._narrow:
            raise InputError(
                f"--reuse-{self.name} needs an {self._narrow} graph, and {source} is {found}: none "
                f"of its tensors is {self._narrow}."
            )
        save_model(model, self._target)

    def judge(self) -> Finding:
        if self._planner:
            trials, self._how["held_out"] = self._planner.trials, self._planner.held_out
        else:
            trials = trials_of(self._model, self._samples, Contract.of(self._model))
        gate = self._gate = GraphGate((self._source, self._model), self._target, self._narrow)
        found = gate.judge(trials, self._criteria)
        if found.gate.status != "failed":
            # Unless a share was asked for, no blame falls on what no plan can convert.
            able = 1 if self._options.min_share is not None else gate.share.convertible
            found = gate.with_share(found, self._min_share * able)
        self.advice = self._advice(found, gate) if found.gate.status == "failed" else ""
        return found

    def _advice(self, found: Finding, gate: GraphGate) -> str:
        if found.cause == "share" and (node := gate.largest_unconverted):
            kept = (e for e in self._how.get("plan", {}).get("fp32", ()) if e["node"] == node.name)
            why = next((f": {entry['reason']}" for entry in kept), "")
            return f"The {label(node)} is FP32{why}. To accept that, lower --min-share."
        if not self._planner:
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
        planner, untried, self._untried = self._planner, self._untried, None
        passes = found.gate.status == "passed"
        if planner and untried and not (passes and (planner.takes_hours or has_margin(found))):
            lacking = "it has too little margin" if passes else found.gate.reason
            progress.note(f"Ranges alone are not enough: {lacking}. Searching.")
            self._passed, self._gate = untried if passes else None, None
            self._apply(planner.searched_plan(self._min_share))
            return True
        if self._passed and not passes:
            self._apply(self._passed)
            self._passed = None
            return True
        return False

    def enter(self, report: Report, gate: Gate) -> Gate:
        gate = self._gate.enter(report, gate) if self._gate else gate
        report.contract = Contract.of(self._model).stored()
        if report.precision:
            report.precision = dataclasses.replace(report.precision, **self._how)
        return gate

    def _apply(self, plan: Plan) -> None:
        release_memory()
        with progress.task(f"Writing the {self._narrow} graph"):
            save_model(portable(Converter(self._model)(plan)).model, self._target)
        release_memory()
        self._how["plan"] = plan_as_json(plan, self._model)
        self._plan_file.write_text(plan_text(self._how["plan"]), encoding="utf-8")


def _with_pins(plan: Plan, pins: dict[ir.Node, str], layout: Layout) -> Plan:
    if not pins:
        return plan
    named = {node.name: node for node in layout.model.graph.all_nodes()}
    kept = pins | {named[name]: choice.reason for name, choice in plan.chosen.items()}
    return layout.plan(kept, {named[name]: rescale for name, rescale in plan.rescaled.items()})
