"""The stage that takes an FP32 graph to INT8 or FP8 products, with FP16 around them."""

import dataclasses
import math
import tempfile
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import onnx_ir as ir

from enginesmith.common.base import progress
from enginesmith.common.base.arrays import Sample
from enginesmith.common.base.errors import InputError
from enginesmith.common.gates.coverage import Criteria
from enginesmith.common.gates.gate import Finding, Gate
from enginesmith.common.gates.trials import Trials
from enginesmith.common.graph.contract import Range
from enginesmith.common.graph.files import save_model
from enginesmith.common.graph.passes.portable import portable
from enginesmith.common.precision.carried import narrow_carried
from enginesmith.common.precision.convert import Converter
from enginesmith.common.precision.formats import FORMATS, FP16, Scaled
from enginesmith.common.precision.layout import Layout
from enginesmith.common.precision.options import Fp16Options
from enginesmith.common.precision.plan import Plan
from enginesmith.common.precision.search import AIM
from enginesmith.common.precision.share import why_nothing_converts
from enginesmith.common.quantisation.quantiser import OPSET, Quantiser
from enginesmith.common.report.kernels import KernelCount
from enginesmith.common.report.report import Report
from enginesmith.models.pipeline.graph_gate import GraphGate
from enginesmith.models.pipeline.precision_stage import PrecisionStage
from enginesmith.trt.build import kernels_of

_ATTEMPTS = 4
_TIGHTER = 0.85  # The aim's factor after a file that missed it
_SLACK = 0.05  # Of the limits: the search leaves out FP16's own roundings.
_POINTS_QUOTED = 4


def stage_for(
    precision: str,
    files: tuple[Path, Path, Path],
    samples: Sequence[Sample],
    criteria: Criteria,
    options: Fp16Options,
    axes: Mapping[str, Range] | None = None,
) -> PrecisionStage:
    kind = QuantisedStage if isinstance(FORMATS[precision], Scaled) else PrecisionStage
    return kind(FORMATS[precision], files, samples, criteria, options, axes)


class QuantisedStage(PrecisionStage):
    _quantiser: Quantiser | None = None
    _searched: Plan | None = None
    _applied: Plan | None = None
    _remarks: Sequence[str] = ()
    _attempts, _aim = 1, AIM

    def _opset(self) -> int:
        return OPSET

    def _new_trials(self) -> Trials:
        trials = super()._new_trials()
        trials.cover_the_values()
        return trials

    def make(self) -> None:
        assert isinstance(self._narrow, Scaled)
        layout, file = Layout(self._graph, FP16), self._options.plan
        if not layout.nodes:
            raise InputError(f"There is nothing to convert: {why_nothing_converts(self._graph)}.")
        saved = self._saved_plan(file) if file else None
        judged_by = self._trials, self._criteria
        self._quantiser = Quantiser(layout, self._narrow, *judged_by, self._choices(), saved)
        self._how = {"strategy": "saved plan" if saved else "measured"}
        self._how["held_out"] = self._quantiser.held_out
        self._aim *= self.tightness
        plan = saved or self._quantiser.searched_plan(self._min_share, self._aim)
        self._searched = None if saved else plan
        self._apply(plan)

    def improve(self, found: Finding) -> bool:
        """The search tries only some samples, and without FP16's roundings, so a file may miss."""
        quantiser, trials, worst = self._quantiser, self._trials, max(found.errors, default=0)
        is_over = found.gate.status == "failed" and found.cause in ("limits", "probe")
        if not quantiser or not self._searched or not (is_over or worst > AIM + _SLACK):
            return False
        errors = dict(zip((*trials.cases, *trials.others), found.errors, strict=False))
        missed = sorted(
            (c for c in errors if errors[c] > AIM), key=errors.__getitem__, reverse=True
        )
        while self._attempts < _ATTEMPTS:
            self._attempts += 1
            plan = quantiser.searched_plan(self._min_share, self._aim, missed)
            if _formats(plan) != _formats(self._searched):
                progress.note(f"That file used {worst:.0%} of a limit. Trying fewer layers.")
                self._searched, self._gate = plan, None
                self._apply(plan)
                return True
            self._aim *= _TIGHTER
        return False

    def _apply(self, plan: Plan) -> None:
        assert self._quantiser is not None
        super()._apply(plan)
        self._applied = plan
        self._how["curve"], known = tuple(self._quantiser.curve()), self._trials.remarks
        known[:] = [remark for remark in known if remark not in self._remarks]
        self._remarks = self._quantiser.remarks()
        known += self._remarks

    def enter(self, report: Report, gate: Gate) -> Gate:
        gate = super().enter(report, gate)
        if report.precision and self._applied and gate.status == "passed":
            engines = self._engines(self._applied)
            report.precision = dataclasses.replace(report.precision, engines=engines)
        return gate

    def _engines(self, plan: Plan) -> dict[str, KernelCount | None]:
        """This file's, and that of the same plan with FP16 for every 8-bit layer."""
        floats = {n: c for n, c in plan.chosen.items() if c.format != self._narrow}
        shapes = {name: array.shape for name, array in self._samples[0].inputs.items()}
        with tempfile.TemporaryDirectory(dir=self._target.parent) as folder:
            half = Path(folder, "fp16.onnx")
            model = Converter(self._graph)(Plan(plan.usual, floats, plan.rescaled))
            save_model(portable(narrow_carried(model).model).model, half)
            with progress.task("Counting its kernels beside FP16's"), ThreadPoolExecutor() as pool:
                counts = pool.map(kernels_of, (self._target, half), (shapes, shapes))
                return dict(zip((self.name, FP16.name), counts, strict=True))

    def _converted(self, plan: Plan) -> ir.Model:
        assert self._quantiser is not None
        return self._quantiser.converted(plan)

    def _advice(self, found: Finding, gate: GraphGate) -> str:
        if found.cause != "limits" or not (curve := self._how.get("curve")):
            return super()._advice(found, gate)
        step = math.ceil(len(curve) / _POINTS_QUOTED)
        points = [curve[0], *curve[::-step][::-1]]
        measured = dict.fromkeys(f"{p.metric} {p.value:.2g} at {p.share:.0%}" for p in points)
        needed = (f for f in found.gate.figures if not f.passed and f.value < math.inf)
        limits = " and ".join(f"{f.value / AIM * (1 + _SLACK):.2g} for {f.metric}" for f in needed)
        return (
            f"That is with the least {self._narrow} that --min-share allows. "
            + f"A limit of {limits} can be met. " * bool(limits)
            + f"The search measured, by {self._narrow} share: {', '.join(measured)}."
        )


def _formats(plan: Plan) -> dict[str, str]:
    return {name: choice.format.name for name, choice in plan.chosen.items()}
