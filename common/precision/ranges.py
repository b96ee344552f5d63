"""What measured ranges settle: tensors that a format cannot hold, and products to rescale."""

import math
from collections.abc import Iterator, Mapping

import numpy as np
import onnx_ir as ir

from enginesmith.common.graph.constants import constant
from enginesmith.common.graph.products import BILINEAR
from enginesmith.common.precision.formats import FP32, Format
from enginesmith.common.precision.operators import floats, is_exact
from enginesmith.common.precision.plan import Choice, Rescale
from enginesmith.common.precision.propagation import Propagation
from enginesmith.common.runners.survey import Survey

# Unseen inputs may drive a tensor this many times higher than any sample did.
HEADROOM = 4
# A size that is off by one ruins a result, and only on some inputs, so a trial may not see it.
_MOST_FOR_SIZES = 0.5  # Of the multiply-adds
_MASK = 1e9  # A constant this large stands for infinity.
# These square their input inside, and TensorRT does so in the input's type.
_SQUARING = frozenset(
    {"GroupNormalization", "InstanceNormalization", "LayerNormalization", "LpNormalization"}
    | {"MeanVarianceNormalization", "RMSNormalization", "ReduceL2"}
)


def number(value: float) -> str:
    return f"{value:,.0f}" if 100 <= value < _MASK else f"{value:.3g}"


def _ceiling(value: ir.Value, narrow: Format) -> float:
    if _is_exponential(value):
        return math.sqrt(narrow.largest)  # An exponent that is twice as large squares it.
    return narrow.largest if value.is_initializer() else narrow.largest / HEADROOM


def _is_exponential(value: ir.Value) -> bool:
    if (node := value.producer()) is None:
        return False
    return node.op_type == "Exp" or (node.op_type == "Pow" and constant(node.inputs[1]) is None)


def from_ranges(
    propagation: Propagation, survey: Survey, pins: Mapping[ir.Node, Choice]
) -> tuple[dict[ir.Node, str], dict[ir.Node, Rescale]]:
    """The nodes that have to stay FP32 whatever the budget, and the products to rescale."""
    kept, rescaled = propagation.shape_arithmetic(), {}
    for node in propagation.slots:
        if node not in survey.reached:
            kept[node] = "no sample reaches it, so it was not measured"
        elif found := rescale(node, survey, propagation.narrow):
            rescaled[node] = found
        elif reason := overflow(node, survey, propagation.narrow):
            kept[node] = reason
    for node in propagation.slots:
        for endangered, reason in unseen_dangers(node, propagation.narrow):
            kept.setdefault(endangered, reason)
    if survey.share(sizes := propagation.deciding_sizes()) <= _MOST_FOR_SIZES:
        kept = sizes | kept
    return kept | {node: pin.reason for node, pin in pins.items() if pin.format == FP32}, rescaled


def overflow(node: ir.Node, survey: Survey, narrow: Format) -> str | None:
    """Why the node's tensors do not fit the format, if they do not."""
    for role, values in (("result", node.outputs), ("input", node.inputs)):
        for value in floats(values):
            peak = survey.peaks.get(value, 0.0)
            if peak > _ceiling(value, narrow):
                reason = f"its {role} reaches {number(peak)}"
                if peak > narrow.largest:
                    return reason
                if _is_exponential(value):
                    return f"{reason}, and grows exponentially"
                return f"{reason}, within {HEADROOM}x of the limit"
    # The emulation sums in FP32, and so cannot show what a kernel that does not would make of it.
    if (terms := survey.terms.get(node, 0)) > narrow.largest:
        return f"it averages {terms:,} values, which is more than {narrow} can count"
    if node.op_type in _SQUARING or node.op_type.endswith(("LayerNormalization", "GroupNorm")):
        # A vendor's norm may add its inputs up first.
        roots = node.inputs[: 2 if node.domain else 1]
        roots = node.outputs if node.op_type == "ReduceL2" else roots
        peak = max(survey.peaks.get(value, 0.0) for value in roots if value)
        if peak**2 > narrow.largest / HEADROOM:
            return f"the squares inside it reach {number(peak**2)}"
    return None


def rescale(node: ir.Node, survey: Survey, narrow: Format) -> Rescale | None:
    """Powers of two that bring a product's operands and result into range, if it needs them."""
    operands = floats(node.inputs[:2])
    if node.domain or node.op_type not in BILINEAR or len(operands) != 2:
        return None
    if node.op_type == "Einsum" and len(node.inputs) > 2:
        return None
    result = node.outputs[0]
    peaks = [survey.peaks.get(value, 0.0) for value in operands]
    shifts = [_shift(peak, value, narrow) for peak, value in zip(peaks, operands, strict=True)]
    # The bias is scaled with the result, so it has to fit too.
    top = max(survey.peaks.get(value, 0.0) for value in (result, *floats(node.inputs[2:])))
    extra = _shift(top * 2.0 ** sum(shifts), result, narrow)
    # Scaling a weight is free. Past that, the operand with more room to move takes each step.
    for _ in range(abs(extra)):
        step = 1 if extra > 0 else -1
        moved = [peak * 2.0 ** (shift + step) for peak, shift in zip(peaks, shifts, strict=True)]
        free = [i for i in (0, 1) if operands[i].is_initializer() and 2.0**-7 < moved[i] < 2.0**7]
        shifts[free[0] if free else int((moved[1] < moved[0]) == (step > 0))] += step
    if not any(shifts) or max(peaks) >= _MASK:
        return None
    tiny = min(peak for peak in (*peaks, top) if peak)
    cause = overflow(node, survey, narrow) or f"it has a tensor that peaks at only {number(tiny)}"
    return Rescale((shifts[0], shifts[1]), cause)


def _shift(peak: float, value: ir.Value, narrow: Format) -> int:
    if peak > (ceiling := _ceiling(value, narrow)):
        return -math.ceil(math.log2(peak / ceiling))
    # A tensor that peaks below this has most of its values among the subnormals.
    return min(-math.ceil(math.log2(peak)), 40) if 0 < peak < 4 * narrow.smallest_normal else 0


def unseen_dangers(node: ir.Node, narrow: Format) -> Iterator[tuple[ir.Node, str]]:
    """Nodes that a constant of `node` would break on inputs that the samples may lack.

    A guard against zero matters only when a row is zero, and a mask's value only when something
    is masked. Both are followed to the node that makes them safe.
    """
    # Below the second subnormal, a guard rounds to 0 or to a multiple of itself.
    smallest_guard = 2 * narrow.smallest_normal * narrow.step
    for value in floats(node.inputs):
        if (shape := value.shape) is None or any(side != 1 for side in shape):
            continue
        if (array := constant(value)) is None or not np.isfinite(array).all():
            continue
        size = abs(array.item())
        if size >= _MASK and node.op_type not in ("Clip", "Min", "Max"):
            reason = f"carries the mask value {array.item():.3g}"
            yield from ((n, reason) for n in _downstream(node, {"Add", "Mul", "Sub"}))
        elif 0 < size < smallest_guard and node.op_type in ("Add", "Clip", "Max"):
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
