"""Finds the node at which a failed graph first went wrong, and how.

Both graphs are run once and each tensor is reduced to a small sketch. Tensors are paired by name,
or by their node's name, which converters keep. The fault is then followed back from the worst
output, so that an idle difference elsewhere is not blamed.
"""

import contextlib
import dataclasses
import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx_ir as ir

from enginesmith.common.base.arrays import Arrays, is_float
from enginesmith.common.base.errors import InputError
from enginesmith.common.gates.metrics import relative_l2
from enginesmith.common.graph.files import subgraphs
from enginesmith.common.graph.modules import label
from enginesmith.common.precision.formats import FP32, Format
from enginesmith.common.precision.ranges import number
from enginesmith.common.runners.choose import runner_for
from enginesmith.common.runners.kernels import NARROW, Kernel
from enginesmith.common.runners.survey import peak

_SKETCH = 4096  # Values kept of each tensor.
_JUMP = 10  # A node that multiplies its inputs' error by this much is where the fault begins.
_ROUNDING = 2e-3  # A few roundings' worth: an input this close is not to blame.
_CLAMPED, _FLUSHED = 1e4, 2e-7  # Converters may clamp a weight to 10,000, or raise it to 1e-7.


@dataclass(frozen=True)
class _Sketch:
    shape: tuple[int, ...]
    values: np.ndarray
    peak: float
    not_finite: int
    zeros: int
    whole: np.ndarray | None = None  # Of a weight, which is in memory anyway


def diagnose(
    reference: ir.Model, candidate: ir.Model, inputs: Arrays, narrow: Format
) -> str | None:
    """A sentence that names the node and the kind of fault. Both models are prepared."""
    expected, found = (_sketches(model, inputs) for model in (reference, candidate))
    pairs = _paired(expected, found, reference, candidate)
    trace = _Trace(pairs, found, narrow)
    # A quantiser corrects biases on purpose.
    is_quantised = any(node.op_type == "DequantizeLinear" for node in candidate.graph)
    return (not is_quantised and _other_weights(pairs, found, narrow)) or trace.explain(candidate)


def _other_weights(
    expected: dict[ir.Value, _Sketch], found: dict[ir.Value, _Sketch], narrow: Format
) -> str | None:
    """Names the weights that differ by more than rounding, clamping or a power of two explains."""
    others = []
    for value, sketch in expected.items():
        if not value.is_initializer() or value.const_value is None or sketch.whole is None:
            continue
        wanted, given = (np.asarray(a, np.float32) for a in (sketch.whole, found[value].whole))
        usual = (np.abs(wanted) < _CLAMPED) & np.isfinite(given)
        ratio = found[value].peak / sketch.peak if sketch.peak and found[value].peak else 1
        scales = {1.0, 2.0 ** round(math.log2(ratio))} if "_fp" in str(value.name) else {1.0}
        slack = narrow.step * np.abs(wanted) + (_FLUSHED if narrow != FP32 else 0)
        if all((usual & (np.abs(given / scale - wanted) > slack)).any() for scale in scales):
            others.append((value, relative_l2(wanted[usual], given[usual])))
    if not others:
        return None
    (first, error), more = others[0], len(others) - 1
    return (
        f"It has other weights than the reference: {first.name!r} of the "
        f"{label(first.consumers()[0])} is off by {error:.2g}, which is no rounding"
        + (f", and {more} more differ too." if more else ".")
    )


def _sketches(model: ir.Model, inputs: Arrays) -> dict[ir.Value, _Sketch]:
    found: dict[ir.Value, _Sketch] = {}

    def note(node: ir.Node, arguments: list[Any], compute: Kernel) -> list[Any]:
        for value, array in zip(node.inputs, arguments, strict=True):
            if value is not None and value not in found and is_float(array):
                whole = array if value.is_initializer() else None
                found[value] = dataclasses.replace(_sketch(array), whole=whole)
        results = compute(arguments)
        found.update(
            (v, _sketch(a)) for v, a in zip(node.outputs, results, strict=True) if is_float(a)
        )
        return results

    with contextlib.suppress(InputError):  # What ran before a node failed is still evidence.
        runner_for(model)(inputs, note)
    return found


def _sketch(array: np.ndarray) -> _Sketch:
    flat = array.reshape(-1).astype(np.float32, copy=False)
    # Random places, because a stride could fall on one channel only.
    places = np.random.default_rng(0).integers(0, max(flat.size, 1), _SKETCH)
    values = flat[places] if flat.size > _SKETCH else flat
    not_finite, zeros = np.count_nonzero(~np.isfinite(flat)), flat.size - np.count_nonzero(flat)
    return _Sketch(array.shape, values, peak(flat), int(not_finite), int(zeros))


class _Trace:
    def __init__(
        self, expected: dict[ir.Value, _Sketch], found: dict[ir.Value, _Sketch], narrow: Format
    ) -> None:
        self._expected, self._found, self._narrow = expected, found, narrow
        self._errors: dict[ir.Value, float] = {}
        for value in found:  # In order of execution
            self._errors[value] = self._error(value)

    def explain(self, candidate: ir.Model) -> str | None:
        ends = [v for v in candidate.graph.outputs if v in self._errors] or list(self._errors)
        value = max(ends, key=self._errors.__getitem__, default=None)
        if value is None or not self._errors[value]:
            return None
        while (earlier := self._blamed_input(value)) is not None and earlier.producer():
            value = earlier
        return self._describe(value, earlier)

    def _inputs(self, value: ir.Value) -> list[ir.Value]:
        node = value.producer()
        if node is None:
            return []
        results = (result for body in subgraphs(node) for result in body.outputs)
        return [v for v in (*node.inputs, *results) if v in self._errors and v is not None]

    def _error(self, value: ir.Value) -> float:
        found, expected = self._found[value], self._expected.get(value)
        if found.not_finite > (expected.not_finite if expected else 0):
            return math.inf
        if expected is None:
            return max((self._errors[v] for v in self._inputs(value)), default=0.0)
        return relative_l2(expected.values, found.values)

    def _lost_to_zero(self, value: ir.Value) -> bool:
        """Whether values too small for the format became zeros."""
        found, expected = self._found[value], self._expected.get(value)
        if expected is None:
            return any(self._lost_to_zero(v) for v in self._inputs(value))
        return found.zeros > expected.zeros

    def _blamed_input(self, value: ir.Value) -> ir.Value | None:
        inputs, own = self._inputs(value), self._errors[value]
        worst = max(inputs, key=self._errors.__getitem__, default=None)
        if worst is not None and self._errors[worst] > max(_ROUNDING, min(own, 1) / _JUMP):
            return worst
        # 0/0 and log 0 come from a zero that hardly changes its own tensor's norm.
        by_zero = math.isinf(own) and not self._overflows(value)
        if by_zero or (own < _ROUNDING and self._lost_to_zero(value)):
            return next((v for v in inputs if self._lost_to_zero(v)), None)
        return None

    def _overflows(self, value: ir.Value) -> bool:
        known = (self._expected.get(v) for v in (value, *self._inputs(value)))
        return any(sketch is not None and sketch.peak > self._narrow.largest for sketch in known)

    def _rounds(self, node: ir.Node) -> bool:
        """Whether rounding can be behind the node's error: its own, or that of its inputs."""
        values = [value for value in (*node.inputs, *node.outputs) if value in self._errors]
        is_narrow = any(value and value.dtype in NARROW for value in values)
        return is_narrow or any(
            self._errors[v] > FP32.step * 2**6 for v in self._inputs(node.outputs[0])
        )

    def _describe(self, value: ir.Value, constant: ir.Value | None) -> str | None:
        if (node := value.producer()) is None:
            return None
        culprit = constant or value
        subject = f"its constant {culprit.name!r}" if constant else "its result"
        sketches = [self._expected.get(v) for v in (culprit, *self._inputs(culprit))]
        found, expected = self._found[culprit], next(filter(None, sketches), None)
        error, narrow = self._errors[culprit], self._narrow
        if expected and expected.peak > narrow.largest:
            end = f"{narrow} ends at {number(narrow.largest)}"
            how = f"overflow: {subject} reaches {number(expected.peak)}, and {end}"
        elif expected and constant and expected.peak > 2 * found.peak > 0:
            before, after = number(expected.peak), number(found.peak)
            how = f"overflow: {subject} was clamped from {before} to {after}"
        elif expected and expected.peak < narrow.smallest_normal:
            how = f"underflow: {subject} is at most {number(expected.peak)}, too small for {narrow}"
        elif self._lost_to_zero(culprit) and (error < _ROUNDING or error > 0.5):
            kind = "lost digits" if node.op_type == "Sub" else "underflow"
            how = f"{kind}: {subject} holds zeros where FP32 has small values"
        elif math.isinf(error):
            how = f"overflow: {subject} is not finite"
        else:
            given = max((self._errors[v] for v in self._inputs(culprit)), default=0.0)
            kind = "lost digits" if self._rounds(node) else "another function"
            how = f"{kind}: {subject} is off by {error:.2g}, from inputs off by {given:.2g}"
        return f"It first goes wrong at the {label(node)}, by {how}."


def _paired(
    expected: dict[ir.Value, _Sketch],
    found: dict[ir.Value, _Sketch],
    reference: ir.Model,
    candidate: ir.Model,
) -> dict[ir.Value, _Sketch]:
    """The reference's sketch for each of the candidate's tensors that has a counterpart."""
    by_name = {value.name: value for value in expected}
    pairs = {value: by_name.get(value.name) for value in found}
    nodes = {node.name: node for node in reference.graph.all_nodes()}
    for node in candidate.graph.all_nodes():
        twin = nodes.get(node.name)
        # A rescaled product's own result differs on purpose; the tensor after it has its name.
        if (
            twin is None
            or twin.op_type != node.op_type
            or (node.outputs[0].name or "").endswith("_scaled")
        ):
            continue
        for ours, theirs in zip(
            (*node.outputs, *node.inputs), (*twin.outputs, *twin.inputs), strict=False
        ):
            renamed = ours is not None and (ours.producer() is node or ours.is_initializer())
            if ours is not None and renamed and pairs.get(ours) is None:
                pairs[ours] = theirs
    return {
        ours: expected[theirs]
        for ours, theirs in pairs.items()
        if theirs is not None and theirs in expected and ours in found
        if expected[theirs].shape == found[ours].shape
    }
