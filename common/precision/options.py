"""What a user can choose about the stage that narrows a graph."""

from dataclasses import dataclass
from typing import Literal

from enginesmith.common.base.errors import InputError
from enginesmith.common.base.fields import Names, UserPath, validate

QUANTIZED = ("int8", "fp8", "bf16")  # The formats of `enginesmith quantize`
NARROW_FORMATS = ("fp16", *QUANTIZED)
# With less, the file would be FP16 in name only, and any budget could be "met".
MIN_FP16_SHARE = 0.1


def export_stem(stem: str) -> str:
    """`model`, for `model_fp16` and its like."""
    start, _, ending = stem.rpartition("_")
    return start if start and ending in NARROW_FORMATS else stem


@dataclass(frozen=True)
class Fp16Options:
    """The flags of `enginesmith fp16` and `enginesmith quantize`.

    Attributes:
        strategy: `measured` plans; `blocklist` uses onnxconverter-common. Both meet the same gate.
        plan: A saved plan, or a report that holds one, to apply with no search.
        keep_fp32: Globs of node names, operators or modules that stay FP32.
        min_share: The least share of multiply-adds, in the format asked for, that passes.
        keep_fp16: As `keep_fp32`, for the nodes that get no format of fewer digits than FP16.
    """

    strategy: Literal["measured", "blocklist"] = "measured"
    plan: UserPath | None = None
    keep_fp32: Names = ()
    min_share: float | None = None
    keep_fp16: Names = ()

    def __post_init__(self) -> None:
        validate(self)
        if self.plan and self.strategy == "blocklist":
            raise InputError("--plan cannot be applied by --strategy blocklist; leave one out.")
        if self.min_share is not None and not 0 <= self.min_share <= 1:
            raise InputError(f"--min-share is a number from 0 to 1, not {self.min_share}.")

    @property
    def searches(self) -> bool:
        return self.strategy == "measured" and not self.plan

    def require_fit_for(self, precision: str) -> None:
        if precision == "fp16" and self.keep_fp16:
            raise InputError("--keep-fp16 has no effect on an FP16 graph; leave it out.")
        if precision != "fp16" and self.strategy == "blocklist":
            raise InputError(f"--strategy blocklist converts only to fp16, not to {precision}.")
