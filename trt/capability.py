"""Which GPUs have a graph's number formats."""

from collections.abc import Collection

import onnx_ir as ir

from enginesmith.common.base.errors import InputError
from enginesmith.trt import machine
from enginesmith.trt.options import RTX_DEFAULT_TARGETS, EngineOptions

# The format's name, and the first compute capability and family with it
_NEEDS = {
    ir.DataType.FLOAT8E4M3FN: ("FP8", 89, "Ada"),
    ir.DataType.BFLOAT16: ("BF16", 80, "Ampere"),
}
_AMPERE = 80


def lacking(types: Collection[ir.DataType], sm: int, who: str) -> str | None:
    """Why the GPU `who` cannot run a graph that has these types, if it cannot."""
    for name, least, family in (_NEEDS[dtype] for dtype in _NEEDS if dtype in types):
        if sm < least:
            return f"{name} needs a GPU of SM {least} ({family}) or newer, and {who} lacks it"
    return None


def rtx_targets(types: Collection[ir.DataType], options: EngineOptions) -> tuple[int, ...]:
    """Those asked for, or else the usual ones that have the types."""
    return options.rtx_targets or tuple(t for t in RTX_DEFAULT_TARGETS if not lacking(types, t, ""))


def require_gpus_with(types: Collection[ir.DataType], backend: str, options: EngineOptions) -> None:
    if backend == "rtx":
        wanted = {sm: f"--rtx-target {sm}" for sm in options.rtx_targets}
    else:
        wanted = {gpu.sm: f"the {gpu}" for gpu in machine.gpus()[:1]}
        if options.hardware_compatibility == "ampere+":
            wanted[_AMPERE] = "Ampere, which --hardware-compatibility ampere+ includes,"
    for sm, who in wanted.items():
        if reason := lacking(types, sm, who):
            raise InputError(f"{reason}. Use --precision int8 or fp16, or build for another GPU.")
