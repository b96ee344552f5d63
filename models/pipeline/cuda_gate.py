"""Where a GPU is seen, the narrow graph is also judged on it, whatever TensorRT there is."""

from dataclasses import replace
from pathlib import Path

from enginesmith.common.base.errors import StageError
from enginesmith.common.delivery.delivery import Delivery
from enginesmith.common.export.recipe import Illustrator
from enginesmith.common.gates.gate import Finding, Gate
from enginesmith.runtime.verification.gates import DeviceGates
from enginesmith.runtime.verified import cuda_gate
from enginesmith.trt import machine

_ADVICE = "The GPU's kernels round otherwise than the emulation. Plan with a lower limit."


def judge_on_cuda(
    device_gates: DeviceGates,
    graph: tuple[Path, str],
    delivery: Delivery,
    required: bool,
    draw: Illustrator | None,
    part: str = "",
) -> None:
    """`graph` is a file and its precision, and `part` its name if the run has several.

    A machine that cannot run it gets no such gate in its report, unless one is `required`.
    """
    path, names = graph[0], cuda_gate(graph[1])
    if not machine.gpus() and not required:
        return
    try:
        found = device_gates.on_cuda(path, names=names)
    except StageError as error:
        if not required:
            delivery.report_of(part).notes.append(
                f"The {graph[1].upper()} graph was not run on the GPU. {error}"
            )
            return
        found = Finding(Gate(*names, "not run", reason=str(error).rstrip(".")))
    if found.gate.status != "not run":
        delivery.report_of(part).details.illustrate(found, draw)
        is_over = found.cause == "limits" and bool(found.gate.figures)
        delivery.require(found.gate, _ADVICE if is_over else "", part)
        delivery.has_passed(path, device_gates.places[-1])
    elif required:
        delivery.require(replace(found.gate, status="failed"), graph=part)
