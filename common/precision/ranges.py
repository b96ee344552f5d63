"""What measured ranges settle: tensors that half precision cannot hold, and products to rescale."""

import math
from collections.abc import Iterator

import numpy as np
import onnx_ir as ir

from enginesmith.common.graph.products import BILINEAR
from enginesmith.common.passes.constants import constant
from enginesmith.common.precision.operators import HALF_MAX, floats, is_exact
from enginesmith.common.precision.plan import Rescale
from enginesmith.common.precision.survey import Survey

# Unseen inputs may drive a tensor this many times higher than any sample did.
HEADROOM = 4
# A tensor that peaks below this has most of its values among half's subnormals.
_SMALLEST_PEAK = 2.0**-12
# A guard smaller than half's second subnormal rounds to 0, or to a multiple of itself.
_SMALLEST_GUARD = 2.0**-23
_MASK = 1e9  # A constant this large stands for infinity.
# These square their input inside, and TensorRT does so in the input's type.
_SQUARING = frozenset(
    {"GroupNormalization", "InstanceNormalization", "LayerNormalization", "LpNormalization"}
    | {"MeanVarianceNormalization", "RMSNormalization", "ReduceL2"}
)


def number(value: float) -> str:
    return f"{value:,.0f}" if 100 <= value < _MASK else f"{value:.3g}"


def _ceiling(value: ir.Value) -> float:
    return HALF_MAX if value.is_initializer() else HALF_MAX / HEADROOM


def overflow(node: ir.Node, survey: Survey) -> str | None:
    """Why the node's tensors do not fit half precision, if they do not."""
    for role, values in (("result", node.outputs), ("input", node.inputs)):
        for value in floats(values):
            peak = survey.peaks.get(value, 0.0)
            if peak > _ceiling(value):
                near = "" if peak > HALF_MAX else f", within {HEADROOM}x of the limit"
                return f"its {role} reaches {number(peak)}{near}"
    # The emulation sums in FP32, and so cannot show what a kernel that does not would make of it.
    if (terms := survey.terms.get(node, 0)) > HALF_MAX:
        return f"it averages {terms:,} values, which is more than FP16 can count"
    if node.op_type in _SQUARING:
        root = node.outputs[0] if node.op_type == "ReduceL2" else node.inputs[0]
        if root is not None and (peak := survey.peaks.get(root, 0.0)) ** 2 > HALF_MAX / HEADROOM:
            return f"the squares inside it reach {number(peak**2)}"
    return None


def rescale(node: ir.Node, survey: Survey) -> Rescale | None:
    """Powers of two that bring a product's operands and result into range, if it needs them."""
    operands = floats(node.inputs[:2])
    if node.op_type not in BILINEAR or len(operands) != 2:
        return None
    if node.op_type == "Einsum" and len(node.inputs) > 2:
        return None
    result = node.outputs[0]
    peaks = [survey.peaks.get(value, 0.0) for value in operands]
    shifts = [_shift(peak, _ceiling(value)) for peak, value in zip(peaks, operands, strict=True)]
    # The bias is scaled with the result, so it has to fit too.
    top = max(survey.peaks.get(value, 0.0) for value in (result, *floats(node.inputs[2:])))
    extra = _shift(top * 2.0 ** sum(shifts), _ceiling(result))
    # Scaling a weight is free. Past that, the operand with more room to move takes each step.
    for _ in range(abs(extra)):
        step = 1 if extra > 0 else -1
        moved = [peak * 2.0 ** (shift + step) for peak, shift in zip(peaks, shifts, strict=True)]
        free = [i for i in (0, 1) if operands[i].is_initializer() and 2.0**-7 < moved[i] < 2.0**7]
        shifts[free[0] if free else int((moved[1] < moved[0]) == (step > 0))] += step
    if not any(shifts) or max(peaks) >= _MASK:
        return None
    tiny = min(peak for peak in (*peaks, top) if peak)
    cause = overflow(node, survey) or f"it has a tensor that peaks at only {number(tiny)}"
    return Rescale((shifts[0], shifts[1]), cause)


def _shift(peak: float, ceiling: float) -> int:
    if peak > ceiling:
        return -math.ceil(math.log2(peak / ceiling))
    return min(-math.ceil(math.log2(peak)), 40) if 0 < peak < _SMALLEST_PEAK else 0


def unseen_dangers(node: ir.Node) -> Iterator[tuple[ir.Node, str]]:
    """Nodes that a constant of `node` would break on inputs that the samples may lack.

    A guard against zero matters only when a row is zero, and a mask's value only when something
    is masked. Both are followed to the node that makes them harmless.
    """
    for value in floats(node.inputs):
        if (
            value.shape is None
            or not value.shape.is_static()
            or math.prod(value.shape.numpy()) != 1
        ):
            continue
        if (array := constant(value)) is None or not np.isfinite(array).all():
            continue
        size = abs(array.item())
        if size >= _MASK and node.op_type not in ("Clip", "Min", "Max"):
            reason = f"carries the mask value {array.item():.3g}"
            yield from ((n, reason) for n in _downstream(node, {"Add", "Mul", "Sub"}))
        elif 0 < size < _SMALLEST_GUARD and node.op_type in ("Add", "Clip", "Max"):
            reason = f"depends on the guard {array.item():.3g}, which rounds to 0"
            if node.op_type != "Add" or _is_guard(node):
                yield from ((n, reason) for n in _downstream(node, {"Pow", "Reciprocal", "Sqrt"}))


def _is_guard(node: ir.Node) -> bool:
    ends = {"Div", "Log", "Pow", "Reciprocal", "Sqrt"}
    return any(n.op_type in ends for n in _downstream(node, set()))


def _downstream(start: ir.Node, through: set[str]) -> Iterator[ir.Node]:
    """`start`, the nodes that pass its value on, and the first ones that do not."""
    seen, pending = {start}, [start]
    while pending:
        node = pending.pop()
        yield node
        if node is start or is_exact(node) or node.op_type in through:
            readers = (use.node for value in floats(node.outputs) for use in value.uses())
            fresh = [
                n for n in dict.fromkeys(readers) if n not in seen and n.op_type not in BILINEAR
            ]
            seen.update(fresh)
            pending += fresh
