"""The stage that takes an FP32 graph to a narrow format."""

import dataclasses
import functools
import math
import re
import tempfile
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import onnx_ir as ir

from enginesmith.common.base import progress
from enginesmith.common.base.arrays import Runner, Sample
from enginesmith.common.base.errors import InputError
from enginesmith.common.base.memory import release_memory
from enginesmith.common.gates.coverage import Criteria
from enginesmith.common.gates.gate import Finding, Gate
from enginesmith.common.gates.results import Results
from enginesmith.common.gates.trials import Trials, trials_of
from enginesmith.common.graph.contract import Contract, Range, adopted, carried_in
from enginesmith.common.graph.files import load_model, save_model, subgraphs
from enginesmith.common.graph.modules import label, pinned
from enginesmith.common.graph.passes.portable import portable
from enginesmith.common.graph.passes.raise_opset import raised
from enginesmith.common.graph.prepare import prepare
from enginesmith.common.graph.products import is_product
from enginesmith.common.planning.planner import Planner, Search
from enginesmith.common.planning.problem import Problem
from enginesmith.common.planning.trial import AIM
from enginesmith.common.precision.blocklist import convert_by_blocklist
from enginesmith.common.precision.carried import narrow_carried
from enginesmith.common.precision.convert import convert
from enginesmith.common.precision.curve import Point
from enginesmith.common.precision.formats import BF16, FORMATS, FP16, FP32, Scaled
from enginesmith.common.precision.options import MIN_FP16_SHARE, Fp16Options
from enginesmith.common.precision.plan import Choice, Plan, plan_as_json, plan_text, read_plan
from enginesmith.common.precision.propagation import Propagation
from enginesmith.common.precision.share import format_of, quantisation_of, why_nothing_converts
from enginesmith.common.quantisation.writing import OPSET
from enginesmith.common.report.kernels import KernelCount
from enginesmith.common.report.report import Report
from enginesmith.common.runners.interpreter import Interpreter
from enginesmith.common.runners.survey import fill_in_types
from enginesmith.models.pipeline.graph_gate import GraphGate, comparing, with_remarks
from enginesmith.models.pipeline.stage import Stage
from enginesmith.runtime.gpu.cuda_provider import emulating
from enginesmith.trt import machine
from enginesmith.trt.build import kernels_of

PLAN_ENDING = ".plan.json"
_BF16_OPSET, _BF16_CONVOLUTIONS_OPSET = 13, 22
_SURVEYED = 4  # Samples, for the share and the ranges. Such a run is node by node, and slow.


class PrecisionStage(Stage):
    may_raise_opset = True  # To one that has the format

    def __init__(
        self,
        precision: str,
        files: tuple[Path, Path, Path],
        samples: Sequence[Sample],
        criteria: Criteria,
        options: Fp16Options,
        axes: Mapping[str, Range] | None = None,
    ) -> None:
        """`files` are the FP32 graph, the graph to write, and its plan. `axes` add ranges."""
        self.name, self._narrow = precision, FORMATS[precision]
        self.compares, self.settings = comparing(self._narrow), (criteria, options)
        options.require_fit_for(precision)
        self.plan = options.plan
        self._source, self._target, self._plan_file = files
        self._samples, self._criteria, self._options, self._axes = samples, criteria, options, axes
        self._is_scaled = isinstance(self._narrow, Scaled)
        self.known = Results()  # What an earlier stage has seen of the FP32 graph
        self._problem: Problem | None = None
        self._gate: GraphGate | None = None  # Of the file as it now is
        self._plan: Plan | None = None
        self._planner: Planner | None = None
        self._search: Search | None = None
        self._min_share = MIN_FP16_SHARE if options.min_share is None else options.min_share
        self._strategy: str = "saved plan" if options.plan else options.strategy
        self._stored_plan: dict[str, Any] | None = None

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
            return OPSET if self._is_scaled else 0
        kinds = {node.op_type for node in self._model.graph.all_nodes() if is_product(node)}
        return _BF16_CONVOLUTIONS_OPSET if kinds - {"Einsum", "Gemm", "MatMul"} else _BF16_OPSET

    def make(self) -> None:
        model, options, pins = self._graph, self._options, self._choices()
        propagation = Propagation(model, FP16 if self._is_scaled else self._narrow)
        if not propagation.nodes:
            raise InputError(f"There is nothing to convert: {why_nothing_converts(model)}.")
        if options.strategy == "blocklist":
            self._write(convert_by_blocklist(model, pins))
            return
        plan = None
        if options.plan:
            plan = _with_pins(read_plan(options.plan, model, self._narrow), pins, propagation)
        if not plan or self._is_scaled:  # A plan holds no scales.
            graphs, to = (self._model, propagation), self._narrow
            self._problem = Problem(
                graphs, to, self._samples, self._criteria, pins, plan, self.known
            )
            if not plan:
                folder = self._target.parent
                self._planner = Planner(self._problem, self._min_share, self._emulation, folder)
                self._search = self._planner.search()
                plan = self._search.plan
        self._settle_on(plan)

    @property
    def has_held(self) -> bool:
        """Whether a search has found a plan within the limits."""
        return bool(self._search and self._search.has_held)

    def tighten(self, used: float) -> None:
        """Takes the search further, as a chain of graphs has `used` this share of a limit."""
        assert self._planner is not None
        self._search = self._planner.tightened(used)
        self._settle_on(self._search.plan)

    def _settle_on(self, plan: Plan) -> None:
        self._apply(plan)
        self._stored_plan = plan_as_json(plan, self._graph)
        self._plan_file.write_text(plan_text(self._stored_plan), encoding="utf-8")

    def _emulation(self, plan: Plan) -> Runner:
        """On a GPU if one is seen. The gate is on the CPU, so that its verdict is repeatable."""
        gate = self._apply(plan)
        if machine.gpus():
            return Interpreter(prepare(load_model(self._target)), emulating)
        return gate.run

    def _apply(self, plan: Plan) -> GraphGate:
        if self._gate is None or plan is not self._plan:
            self._gate, self._plan = None, plan
            release_memory()
            with progress.task(f"Writing the {self._narrow} graph"):
                self._write(narrow_carried(self._converted(plan)).model)
            release_memory()
        assert self._gate is not None
        return self._gate

    def _converted(self, plan: Plan) -> ir.Model:
        return self._problem.converted(plan) if self._problem else convert(self._graph, plan)

    def _choices(self) -> dict[ir.Node, Choice]:
        """Those that the user's patterns make."""
        patterns = {FP16: self._options.keep_fp16, FP32: self._options.keep_fp32}
        return {
            node: Choice(kept, reason)
            for kept, globs in patterns.items()
            for node, reason in pinned(self._graph, globs).items()
        }

    def adopt(self, source: Path) -> None:
        model = adopted(source, Contract.of(self._model), carried_in(self._model))
        if (found := format_of(prepare(model.clone()))) != self._narrow:
            raise InputError(
                f"--reuse-{self.name} needs an {self._narrow} graph, and {source} is {found}: none "
                f"of its tensors is {self._narrow}."
            )
        self._strategy = "given"
        self._trials.sweep_the_ranges()  # Our own conversions change no arithmetic on sizes.
        self._write(model)

    def _write(self, model: ir.Model) -> None:
        """The file claims no more than will be tried."""
        tried, own = self._trials.contract, Contract.of(model)
        if own.with_limits_of(tried) != own:
            own.with_limits_of(tried).write_into(model)
        save_model(portable(model).model, self._target)
        # With no branch and no axis, the work is the same on every sample.
        varies = tried.sizes_in(self._samples[0].inputs) or any(map(subgraphs, model.graph))
        typical = self._samples[: _SURVEYED if varies else 1]
        self._gate = GraphGate((self._source, self._model), self._target, self._narrow, typical)

    @functools.cached_property
    def _trials(self) -> Trials:
        """Their reference is the user's own graph, at its own opset."""
        if self._problem:
            return self._problem.trials
        trials = trials_of(self._model, self._samples, Contract.of(self._model), self.known)
        if self._is_scaled:
            trials.cover_the_values()
        return trials

    def judge(self) -> Finding:
        gate = self._gate
        assert gate is not None
        found = gate.judge(self._trials, self._criteria)
        if found.gate.status != "failed":
            # Unless a share was asked for, no blame falls on what no plan can convert.
            able = 1 if self._options.min_share is not None else gate.share.convertible
            found = gate.with_share(found, self._min_share * able)
        if found.gate.status == "failed":
            self.advice = self._advice(found, gate)
        elif self._search and (missed := self._search.obstacle) and gate.share.value <= 0.5:
            how = "left too little room" if missed.passed else "missed"
            why = f"a cheaper plan {how}: {missed} on {missed.sample}"
            return with_remarks(found, [f"Most of it is not {self._narrow}, because {why}."])
        return found

    @property
    def _held_out(self) -> tuple[str, ...]:
        return tuple(sample.name for sample in self._problem.split.judging) if self._problem else ()

    @property
    def _curve(self) -> tuple[Point, ...]:
        return self._search.curve if self._search and self._is_scaled else ()

    def _advice(self, found: Finding, gate: GraphGate) -> str:
        if found.cause == "share" and (node := gate.largest_unconverted):
            choice = self._plan.chosen.get(str(node.name)) if self._plan else None
            state = f"{choice.format}: {choice.reason}" if choice else f"not {self._narrow}"
            return f"The {label(node)} is {state}. To accept that, lower --min-share."
        if not self._search:
            return "" if self.reuse else "Let the planner search instead."
        # No limit excuses an overflow that only the gate's derived samples cause.
        is_lost = found.gate.figures and re.search("holds (NaN|an infinity)", found.gate.reason)
        if found.cause != "limits" or (self.has_held and is_lost):
            return "The samples and the budget are not the cause. Pin the node with --keep-fp32."
        advice = (
            f"That is the best that was found with {self._min_share:.0%} of multiply-adds in "
            f"{self._narrow}. Use a larger budget or limit, or FP32."
        )
        if self.has_held and any(found.sample == sample.name for sample in self._trials.held_out):
            advice = (
                f"{found.sample} was held out of the plan, and is harder than the samples that "
                "made it. Put it first, and add others like it."
            )
        needed = (f for f in found.gate.figures if not f.passed and f.value < math.inf)
        if limits := " and ".join(f"{f.value / AIM:.2g} for {f.metric}" for f in needed):
            advice += f" A limit of {limits} can be met."
        if points := ", ".join(f"{p.metric} {p.value:.2g} at {p.share:.0%}" for p in self._curve):
            advice += f" The trials gave, by {self._narrow} share: {points}."
        return advice

    def enter(self, report: Report, gate: Gate) -> Gate:
        assert self._gate is not None
        gate, report.contract = self._gate.enter(report, gate), self._trials.contract.stored()
        if has_passed := gate.status == "passed":
            self.results = self.known, self._gate.results
            for case in (*self._trials.cases, *self._trials.others, *self._trials.probes):
                self.known.add(case.sample.inputs, case.expected)
        if facts := report.precision:
            if self._plan and self._is_scaled and has_passed:
                facts = dataclasses.replace(facts, engines=self._engines(self._plan))
            report.precision = dataclasses.replace(
                facts,
                strategy=self._strategy,
                plan=self._stored_plan,
                held_out=self._held_out,
                curve=self._curve,
            )
        return gate

    def _engines(self, plan: Plan) -> dict[str, KernelCount | None]:
        """This file's, and that of the same plan with FP16 for every 8-bit layer."""
        floats = {n: c for n, c in plan.chosen.items() if c.format != self._narrow}
        shapes = {name: array.shape for name, array in self._samples[0].inputs.items()}
        with tempfile.TemporaryDirectory(dir=self._target.parent) as folder:
            half = Path(folder, "fp16.onnx")
            model = convert(self._graph, Plan(plan.usual, floats, plan.rescaled))
            save_model(portable(narrow_carried(model).model).model, half)
            with progress.task("Counting its kernels beside FP16's"), ThreadPoolExecutor() as pool:
                counts = pool.map(kernels_of, (self._target, half), (shapes, shapes))
                return dict(zip((self.name, FP16.name), counts, strict=True))


def _with_pins(plan: Plan, pins: Mapping[ir.Node, Choice], propagation: Propagation) -> Plan:
    """A pin makes no node narrower than the saved plan has it."""
    if not pins:
        return plan
    nodes = {str(node.name): node for node in propagation.model.graph.all_nodes()}
    chosen = {nodes[name]: choice for name, choice in plan.chosen.items()}
    chosen |= {node: pin for node, pin in pins.items() if plan.format_of(node) != FP32}
    rescaled = {nodes[name]: rescale for name, rescale in plan.rescaled.items()}
    return propagation.plan_of(chosen, rescaled, plan.scaled)
