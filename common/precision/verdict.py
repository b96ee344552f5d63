"""Judges an FP16 file, whoever made it, with real rounding."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path

import onnx_ir as ir

from enginesmith.common import progress
from enginesmith.common.errors import InputError
from enginesmith.common.gate import Case, Figure, Gate, judge, verdict
from enginesmith.common.graph.files import input_specs, load_model
from enginesmith.common.graph.prepare import prepare
from enginesmith.common.graph.validate import checker_rejection, runtime_rejection
from enginesmith.common.metrics import Metric
from enginesmith.common.precision.diagnosis import diagnose
from enginesmith.common.report import Precision
from enginesmith.common.runners.emulation import EmulatedFp16

NAME, COMPARES = "fp16", "FP16 ONNX (emulated rounding) against FP32 ONNX"


def judge_fp16(
    reference: ir.Model,
    path: Path,
    cases: Sequence[Case],
    metrics: Sequence[Metric],
    min_share: float | None = None,
    ours: bool = True,
) -> tuple[Gate, Precision | None]:
    """Reads the file back, so that what is judged is what is shipped.

    Our own files must pass the full checker. Other converters' need only load: theirs often have
    unsorted nodes, which runtimes accept.
    """
    with progress.task("Validating the FP16 file"):
        model = load_model(path)
        if problem := (ours and checker_rejection(path)) or runtime_rejection(path):
            return Gate(NAME, COMPARES, "failed", reason=problem), None
        prepare(model)
    if (names := set(input_specs(model))) != (theirs := set(input_specs(reference))):
        reason = f"its inputs are {sorted(names)}, and the reference's are {sorted(theirs)}"
        return Gate(NAME, COMPARES, "failed", reason=reason), None
    runner = EmulatedFp16(model)
    try:
        gate = judge(NAME, COMPARES, cases, runner, metrics)
    except InputError as error:  # The reference ran on the same samples, so the file is at fault.
        gate = Gate(NAME, COMPARES, "failed", reason=str(error))
    if gate.status == "failed":
        worst = next(
            (c for c in cases if gate.reason.split("; ")[0].endswith(c.sample.name)), cases[0]
        )
        with progress.task("Looking for the first node that went wrong"):
            if cause := diagnose(reference, model, worst.sample.inputs):
                gate = dataclasses.replace(gate, reason=f"{gate.reason}. {cause.rstrip('.')}")
    elif min_share is not None:
        share = Figure("fp32_share", round(1 - runner.fp16_share, 9), round(1 - min_share, 9))
        gate = verdict(NAME, COMPARES, (*gate.figures, share))
    casts = sum(node.op_type == "Cast" for node in model.graph.all_nodes())
    return gate, Precision("given", runner.fp16_share, casts)
