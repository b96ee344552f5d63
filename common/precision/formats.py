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

    def as_stored(self, array: np.ndarray, shift: int = 0) -> np.ndarray:
        """The float32 values that come back, if they are held in the format times 2**shift."""
        if shift:
            return np.asarray(np.ldexp(self.as_stored(np.asarray(np.ldexp(array, shift))), -shift))
        return cast(self.rounded(array), np.float32)


class Scaled(Format):
    """Eight bits that count steps of a scale. Only products have them, between Q and DQ nodes."""

    def nearest(self, steps: np.ndarray) -> np.ndarray:
        """Rounds float32 `steps` in place. Past the ends it saturates, as QuantizeLinear does."""
        if self.dtype.is_integer():
            return np.rint(steps.clip(-self.largest - 1, self.largest, out=steps), out=steps)
        steps.clip(-self.largest, self.largest, out=steps)
        # Adding a number whose last bit is worth one step rounds to such steps.
        power = (steps.view(np.int32) & _EXPONENT).view(np.float32)
        shifter = np.maximum(power, self.smallest_normal, out=power)
        shifter *= 1.5 * self.step / FP32.step
        steps += shifter
        steps -= shifter
        return steps

    def rounded(self, array: np.ndarray) -> np.ndarray:
        return self.nearest(np.array(array, np.float32)).astype(self.dtype.numpy())


_EXPONENT = 0x7F800000  # The bits of a float32
FP32 = Format("fp32", ir.DataType.FLOAT, float(np.finfo(np.float32).max), 2.0**-126, 2.0**-23)
FP16 = Format("fp16", ir.DataType.FLOAT16, 65504.0, 2.0**-14, 2.0**-10)
BF16 = Format("bf16", ir.DataType.BFLOAT16, (2 - 2.0**-7) * 2.0**127, 2.0**-126, 2.0**-7)
INT8 = Scaled("int8", ir.DataType.INT8, 127.0, 1.0, 1.0)
FP8 = Scaled("fp8", ir.DataType.FLOAT8E4M3FN, 448.0, 2.0**-6, 2.0**-3)
FORMATS = {number_format.name: number_format for number_format in (FP32, FP16, BF16, INT8, FP8)}
