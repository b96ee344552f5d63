"""Where a GPU is seen, the FP16 graph is also judged on it, whatever TensorRT there is."""

from dataclasses import replace
from pathlib import Path

from enginesmith.common.base.errors import StageError
from enginesmith.common.delivery.delivery import Delivery
from enginesmith.common.export.recipe import Illustrator
from enginesmith.common.gates.gate import Finding, Gate
from enginesmith.runtime.gates import Examiner
from enginesmith.runtime.verified import CUDA_GATE
from enginesmith.trt import machine

_ADVICE = "The GPU's kernels round otherwise than the emulation. Plan with a lower limit."


def judge_on_cuda(
    examiner: Examiner, graph: Path, delivery: Delivery, required: bool, draw: Illustrator | None
) -> None:
    """A machine that cannot run it gets no such gate in its report, unless one is `required`."""
    if not machine.gpus() and not required:
        return
    try:
        found = examiner.on_cuda(graph)
    except StageError as error:
        if not required:
            delivery.report.notes.append(f"The FP16 graph was not run on the GPU. {error}")
            return
        found = Finding(Gate(*CUDA_GATE, "not run", reason=str(error).rstrip(".")))
    if found.gate.status != "not run":
        delivery.report.details.illustrate(found, draw)
        delivery.require(
            found.gate, _ADVICE * (found.cause == "limits" and bool(found.gate.figures))
        )
    elif required:
        delivery.require(replace(found.gate, status="failed"))
