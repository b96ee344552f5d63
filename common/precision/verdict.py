"""Judges an FP16 file, whoever made it, with real rounding."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

import onnx_ir as ir

from enginesmith.common import progress
from enginesmith.common.errors import InputError
from enginesmith.common.exhibits import NodeFacts
from enginesmith.common.gate import Case, Figure, Gate, Worst, judge, verdict
from enginesmith.common.graph.files import input_specs, load_model
from enginesmith.common.graph.prepare import prepare
from enginesmith.common.graph.validate import checker_rejection, runtime_rejection
from enginesmith.common.metrics import Metric
from enginesmith.common.pictures import Illustrator
from enginesmith.common.precision.diagnosis import diagnose
from enginesmith.common.report import Precision, Report
from enginesmith.common.runners.emulation import EmulatedFp16

NAME, COMPARES = "fp16", "FP16 ONNX (emulated rounding) against FP32 ONNX"


@dataclass(frozen=True)
class Finding:
    gate: Gate
    precision: Precision | None = None
    worst: Worst = field(default_factory=Worst)
    nodes: Sequence[NodeFacts] = ()

    def enter(self, report: Report, draw: Illustrator | None = None) -> None:
        """Everything but the gate, whose failure the caller has to act on."""
        report.precision, report.exhibits.nodes = self.precision, list(self.nodes)
        report.exhibits.illustrate(COMPARES, self.worst, draw)


def judge_fp16(
    reference: ir.Model,
    path: Path,
    cases: Sequence[Case],
    metrics: Sequence[Metric],
    min_share: float | None = None,
    ours: bool = True,
    explain: bool = True,
) -> Finding:
    """Reads the file back, so that what is judged is what is shipped.

    Our own files must pass the full checker. Other converters' need only load: theirs often have
    unsorted nodes, which runtimes accept.
    """
    with progress.task("Validating the FP16 file"):
        model = None if ours else load_model(path)  # Its errors are the clearest for a user's file.
        if problem := (ours and checker_rejection(path)) or runtime_rejection(path):
            return Finding(Gate(NAME, COMPARES, "failed", reason=problem))
        model = prepare(model or load_model(path))
    if (names := set(input_specs(model))) != (theirs := set(input_specs(reference))):
        reason = f"its inputs are {sorted(names)}, and the reference's are {sorted(theirs)}"
        return Finding(Gate(NAME, COMPARES, "failed", reason=reason))
    runner, worst = EmulatedFp16(model), Worst()
    try:
        gate = judge(NAME, COMPARES, cases, runner, metrics, worst)
    except InputError as error:  # The reference ran on the same samples, so the file is at fault.
        gate = Gate(NAME, COMPARES, "failed", reason=str(error))
    nodes = runner.node_facts()
    if gate.status == "failed" and explain:
        inputs = worst.comparison.inputs if worst.comparison else cases[0].sample.inputs
        with progress.task("Looking for the first node that went wrong"):
            if cause := diagnose(reference, model, inputs):
                gate = dataclasses.replace(gate, reason=f"{gate.reason}. {cause.rstrip('.')}")
    elif gate.status == "passed" and min_share is not None:
        share = Figure("fp32_share", round(1 - runner.fp16_share, 9), round(1 - min_share, 9))
        gate = verdict(NAME, COMPARES, (*gate.figures, share))
    casts = sum(node.op_type == "Cast" for node in model.graph.all_nodes())
    return Finding(gate, Precision("given", runner.fp16_share, casts), worst, nodes)
