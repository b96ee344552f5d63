"""Judges a graph in a narrow format, whoever made it, with real rounding."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path

import onnx_ir as ir

from enginesmith.common.base import progress
from enginesmith.common.base.errors import InputError
from enginesmith.common.gates.gate import Case, Figure, Finding, Gate, judge, verdict
from enginesmith.common.gates.metrics import Metric
from enginesmith.common.graph.files import input_specs, load_model
from enginesmith.common.graph.prepare import prepare
from enginesmith.common.graph.validate import checker_rejection
from enginesmith.common.precision.diagnosis import diagnose
from enginesmith.common.precision.formats import Format
from enginesmith.common.report.report import Precision, Report
from enginesmith.common.runners.onnx_runtime import runtime_rejection
from enginesmith.common.runners.survey import Survey


def comparing(narrow: Format) -> str:
    return f"{narrow} ONNX (emulated rounding) against FP32 ONNX"


class GraphGate:
    """One file, and what was measured of it while it was judged.

    Our own files must pass the full checker. Other converters' need only load: theirs often have
    unsorted nodes, which runtimes accept.
    """

    def __init__(self, reference: ir.Model, path: Path, narrow: Format, ours: bool) -> None:
        self._reference, self._path, self._narrow, self._ours = reference, path, narrow, ours
        self._names = narrow.name, comparing(narrow)
        self._survey: Survey | None = None

    def judge(
        self, cases: Sequence[Case], metrics: Sequence[Metric], min_share: float | None = None
    ) -> Finding:
        with progress.task(f"Validating the {self._narrow} file"):
            # Its errors are the clearest for a user's file.
            model = None if self._ours else load_model(self._path)
            problem = self._ours and checker_rejection(self._path)
            if problem := problem or runtime_rejection(self._path):
                return self._failed(problem)
            model = prepare(model or load_model(self._path))
        names, theirs = (sorted(input_specs(graph)) for graph in (model, self._reference))
        if names != theirs:
            return self._failed(f"its inputs are {names}, and the reference's are {theirs}")
        self._survey = Survey(model)
        try:
            found = judge(*self._names, cases, self._survey, metrics)
        except InputError as error:  # The reference ran on them, so the file is at fault.
            found = self._failed(str(error))
        self._worst = found.comparison.inputs if found.comparison else cases[0].sample.inputs
        if found.gate.status == "failed" or min_share is None:
            return found
        share = Figure("fp32_share", round(1 - self._share(), 9), round(1 - min_share, 9))
        return dataclasses.replace(found, gate=verdict(*self._names, (*found.gate.figures, share)))

    def enter(self, report: Report, gate: Gate) -> Gate:
        """Adds what was measured to the report. A gate that failed gets the node at fault."""
        if self._survey is None:
            return gate
        model = self._survey.interpreter.model
        casts = sum(node.op_type == "Cast" for node in model.graph.all_nodes())
        report.precision = Precision("given", self._share(), casts, format=self._narrow.name)
        report.details.show_nodes(self._survey)
        if gate.status == "failed" and not gate.reason.startswith("fp32_share"):
            with progress.task("Looking for the first node that went wrong"):
                if cause := diagnose(self._reference, model, self._worst, self._narrow):
                    return dataclasses.replace(gate, reason=f"{gate.reason}. {cause.rstrip('.')}")
        return gate

    def _share(self) -> float:
        survey = self._survey
        assert survey is not None
        nodes = (n for n, dtype in survey.types.items() if dtype == self._narrow.dtype.numpy())
        return survey.share(nodes) if survey.macs.total() else 1.0

    def _failed(self, reason: str) -> Finding:
        return Finding(Gate(*self._names, "failed", reason=reason))
