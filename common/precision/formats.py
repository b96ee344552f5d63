"""The number formats that a node can compute in."""

from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from enginesmith.common.runners.kernels import cast


@dataclass(frozen=True)
class Format:
    name: str  # In flags, plans and tensors' names
    dtype: ir.DataType
    largest: float
    smallest_normal: float  # Below it, digits are lost.
    step: float  # From 1 to the next number

    def __str__(self) -> str:
        return self.name.upper()

    def rounded(self, array: np.ndarray) -> np.ndarray:
        """To the nearest, and to infinity past the largest."""
        return cast(array, self.dtype.numpy())


FP32 = Format("fp32", ir.DataType.FLOAT, float(np.finfo(np.float32).max), 2.0**-126, 2.0**-23)
FP16 = Format("fp16", ir.DataType.FLOAT16, 65504.0, 2.0**-14, 2.0**-10)
# Other tools' files are judged in it; no command converts to it yet.
BF16 = Format("bf16", ir.DataType.BFLOAT16, (2 - 2.0**-7) * 2.0**127, 2.0**-126, 2.0**-7)
FORMATS = {number_format.name: number_format for number_format in (FP32, FP16, BF16)}
