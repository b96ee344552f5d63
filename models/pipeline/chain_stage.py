"""Judges a set's files together, as an application runs them. It makes no file."""

import contextlib
import functools
from collections.abc import Sequence
from dataclasses import replace

from enginesmith.common.delivery.delivery import Delivery
from enginesmith.common.export.recipe_set import Chain
from enginesmith.common.gates.evidence import Evidence
from enginesmith.common.gates.gate import Case, Finding, Gate, judge, record
from enginesmith.common.gates.inputs.independence import digest
from enginesmith.common.gates.metrics import Metric, with_limits
from enginesmith.common.gates.results import Results
from enginesmith.common.gates.trials import require_evidence
from enginesmith.common.precision.options import QUANTIZED
from enginesmith.models.pipeline.graph_run import GraphRun
from enginesmith.models.pipeline.options import ExportOptions
from enginesmith.models.pipeline.stage import Stage
from enginesmith.runtime.load import open_model
from enginesmith.runtime.model import Model
from enginesmith.runtime.opening import open_engine
from enginesmith.trt.engine_file import as_profiles


def limited_metrics(
    chain: Chain, options: ExportOptions
) -> tuple[Sequence[Metric], Sequence[Metric]]:
    """Those of the FP32 files and of the narrow ones, with the user's limits."""
    rounded = chain.quantized_metrics if options.precision in QUANTIZED else chain.fp16_metrics
    return with_limits(chain.onnx_metrics, options.limits), with_limits(rounded, options.limits)


def chain_metrics(chain: Chain, stage: str, options: ExportOptions) -> Sequence[Metric]:
    exact, rounded = limited_metrics(chain, options)
    return rounded if stage != "onnx" and (options.narrows or options.engine.tf32) else exact


class ChainStage(Stage):
    def __init__(
        self, chain: Chain, after: str, runs: Sequence[GraphRun], delivery: Delivery
    ) -> None:
        """`after` is the stage whose files it runs, or `cuda` for the narrow ones on a GPU."""
        self._chain, self._after, self._runs, self._delivery = chain, after, runs, delivery
        narrow = f"{runs[0].options.precision.upper()} ONNX"
        files = {"onnx": "FP32 ONNX", "cuda": f"{narrow} on the GPU", "engine": "the engines"}
        self.name = f"{after}_{chain.name}"
        self.compares = chain.compares.format(files.get(after, f"{narrow} (emulated rounding)"))
        if after != "onnx":
            self.advice = (
                "Each graph is within its own limits. Lower those, so that more stays wide."
            )
        self._metrics = chain_metrics(chain, after, runs[0].options)
        self.settings = self._metrics, chain.run, [digest(s.inputs) for s in chain.samples]
        gates = (gate for part in delivery.report.parts.values() for gate in part.gates)
        self._unable = next(
            (g.reason for g in gates if (g.name, g.status) == (after, "not run")), ""
        )
        self._results, self._remarks = Results(), tuple(chain.remarks)

    def judge(self) -> Finding:
        if self._unable:
            return Finding(Gate(self.name, self.compares, "not run", reason=self._unable))
        found = self._judged(self._cases)
        used = [f.limit_used for f in found.gate.figures if f.is_judged and f.limit > 0]
        evidence = Evidence(
            len({digest(case.sample.inputs) for case in self._cases}),
            margin=1 - max(used) if used and found.gate.status == "passed" else None,
            remarks=self._remarks,
        )
        return Finding(replace(found.gate, evidence=evidence))

    @functools.cached_property
    def _cases(self) -> list[Case]:
        cases = record(self._chain.reference, self._chain.samples, "Running the reference")
        require_evidence(cases)
        return cases

    def _judged(self, cases: Sequence[Case]) -> Finding:
        with contextlib.ExitStack() as stack:
            models = {run.name: stack.enter_context(self._opened(run)) for run in self._runs}
            for model in models.values():
                model.holds_to_ranges = False  # A sample may lie outside them.
            run = functools.partial(
                self._chain.run, {n: m.with_own_floats for n, m in models.items()}
            )
            return judge(self.name, self.compares, cases, self._results.keeping(run), self._metrics)

    def _opened(self, run: GraphRun) -> Model:
        path = run.file_of(self._after, self._delivery)
        if self._after != "engine":
            return open_model(path, "cuda" if self._after == "cuda" else "cpu")
        report = self._delivery.report_of(run.name)
        profiles = as_profiles(report.engine.profiles if report.engine else ())
        return open_engine(path, run.options.engine.backend, report.narrow_contract(), profiles)
