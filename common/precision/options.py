"""What a user can choose about the FP16 stage."""

from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from enginesmith.common.base import arguments
from enginesmith.common.base.errors import InputError

# With less, the file would be FP16 in name only, and any budget could be "met".
MIN_FP16_SHARE = 0.1


@dataclass(frozen=True)
class Fp16Options:
    """The flags of `enginesmith fp16`.

    Attributes:
        strategy: `measured` plans; `blocklist` uses onnxconverter-common. Both meet the same gate.
        plan: A saved plan, or a report that holds one, to apply with no search.
        keep_fp32: Globs of node names, operators or modules that stay FP32.
        min_share: The least share of multiply-adds in FP16 that passes.
    """

    strategy: Literal["measured", "blocklist"] = "measured"
    plan: Path | None = None
    keep_fp32: tuple[str, ...] = ()
    min_share: float | None = None

    def __post_init__(self) -> None:
        arguments.convert_fields(
            self, plan=arguments.path, keep_fp32=arguments.names, min_share=float
        )
        if self.strategy not in ("measured", "blocklist"):
            raise InputError(f"The strategy is 'measured' or 'blocklist', not {self.strategy!r}.")
        if self.plan and self.strategy == "blocklist":
            raise InputError("--plan cannot be applied by --strategy blocklist; leave one out.")
        if self.min_share is not None and not 0 <= self.min_share <= 1:
            raise InputError(f"--min-share is a number from 0 to 1, not {self.min_share}.")
