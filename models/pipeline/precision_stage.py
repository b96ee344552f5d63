"""The stage that takes an FP32 graph to a narrow format."""

import dataclasses
import functools
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import onnx_ir as ir

from enginesmith.common.base import progress
from enginesmith.common.base.arrays import Sample
from enginesmith.common.base.errors import InputError
from enginesmith.common.base.memory import release_memory
from enginesmith.common.gates.gate import Finding, Gate, record
from enginesmith.common.gates.metrics import Metric
from enginesmith.common.graph.files import copy_graph, input_specs, load_model, save_model
from enginesmith.common.graph.prepare import prepare
from enginesmith.common.precision.blocklist import convert_by_blocklist
from enginesmith.common.precision.convert import Converter
from enginesmith.common.precision.formats import Format
from enginesmith.common.precision.layout import Layout
from enginesmith.common.precision.options import MIN_FP16_SHARE, Fp16Options
from enginesmith.common.precision.plan import Plan, plan_as_json, plan_text, read_plan
from enginesmith.common.precision.planner import Planner, pinned
from enginesmith.common.report.report import Report
from enginesmith.common.runners.choose import runner_for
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
        metrics: Sequence[Metric],
        options: Fp16Options,
    ) -> None:
        """`files` are the FP32 graph, the graph to write, and its plan."""
        self.name, self.compares = narrow.name, comparing(narrow)
        self.settings = [(metric.name, metric.limit) for metric in metrics], options
        self._source, self._target, self._plan_file = files
        self._narrow, self._samples, self._metrics = narrow, samples, metrics
        self._options, self._min_share = options, options.min_share
        self._planner: Planner | None = None
        self._gate: GraphGate | None = None
        self._may_search = False
        self._how: dict[str, Any] = {}  # For the report

    @functools.cached_property
    def _model(self) -> ir.Model:
        return prepare(load_model(self._source))

    def make(self) -> None:
        model, options = self._model, self._options
        fill_in_types(model, self._samples[0].inputs)
        layout, pins = Layout(model, self._narrow), pinned(model, options.keep_fp32)
        if not layout.nodes:
            raise InputError(
                f"The graph has no float32 node to convert. Is it {self._narrow} already?"
            )
        self._min_share = MIN_FP16_SHARE if options.min_share is None else options.min_share
        self._how = {"strategy": "saved plan" if options.plan else options.strategy}
        self.advice = "Let the planner search instead."
        if options.plan:
            self._apply(_with_pins(read_plan(options.plan, model), pins, layout))
        elif options.strategy == "blocklist":
            save_model(convert_by_blocklist(model, pins), self._target)
        else:
            self.advice = (
                f"That is the best that was found with {self._min_share:.0%} of multiply-adds in "
                f"{self._narrow}. Use more or better samples, a larger budget or limit, or FP32."
            )
            self._planner = Planner(layout, self._samples, self._metrics, pins)
            untried = self._planner.untried_plan()
            self._may_search = untried is not None
            self._apply(untried or self._planner.searched_plan(self._min_share))

    def adopt(self, source: Path) -> None:
        copy_graph(source, self._target, input_specs(self._model))

    def judge(self) -> Finding:
        if self._planner:
            cases, self._how["held_out"] = self._planner.cases, self._planner.held_out
        else:
            cases = record(runner_for(self._model), self._samples, "Running the FP32 graph")
        self._gate = GraphGate(self._model, self._target, self._narrow, ours=True)
        return self._gate.judge(cases, self._metrics, self._min_share)

    def improve(self, failed: Gate) -> bool:
        if not (self._planner and self._may_search):
            return False
        progress.note(f"Ranges alone are not enough: {failed.reason}. Searching.")
        self._may_search, self._gate = False, None
        self._apply(self._planner.searched_plan(self._min_share or 0))
        return True

    def enter(self, report: Report, gate: Gate) -> Gate:
        gate = self._gate.enter(report, gate) if self._gate else gate
        if report.precision:
            report.precision = dataclasses.replace(report.precision, **self._how)
        return gate

    def _apply(self, plan: Plan) -> None:
        release_memory()
        with progress.task(f"Writing the {self._narrow} graph"):
            save_model(Converter(self._model)(plan), self._target)
        release_memory()
        self._how["plan"] = plan_as_json(plan, self._model)
        self._plan_file.write_text(plan_text(self._how["plan"]), encoding="utf-8")


def _with_pins(plan: Plan, pins: dict[ir.Node, str], layout: Layout) -> Plan:
    if not pins:
        return plan
    named = {node.name: node for node in layout.model.graph.all_nodes()}
    kept = pins | {named[name]: choice.reason for name, choice in plan.chosen.items()}
    return layout.plan(kept, {named[name]: rescale for name, rescale in plan.rescaled.items()})
