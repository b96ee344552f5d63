"""Makes a layer as good as it can be in 8 bits: smoothing, scales, rounding and bias."""

import functools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from enginesmith.common.gates.metrics import relative_l2
from enginesmith.common.precision.formats import FP8, FP16, Format, Scaled
from enginesmith.common.precision.ranges import HEADROOM
from enginesmith.common.quantisation.layers import Layer, Weight
from enginesmith.common.quantisation.observation import Observer
from enginesmith.common.quantisation.reach import SAMPLED, Smoothing, reach
from enginesmith.common.quantisation.rounding import compensated

_DAMPING = 0.2  # Of the inputs' variance. A few photos' rows are far from every input's.
# How much of a channel's excess smoothing moves into the weights. With the first alone, the errors
# of resnet-50 and dinov2-small are a seventh to a quarter higher.
_STRENGTHS = (0.5, 0.8, 1.0)
_WORTH_SMOOTHING = 0.9  # Of the error without it. A smaller gain does not carry to other inputs.
_MOST_SHRINKING = 256  # A weight has no more steps than this to grow into.
# These bound the time: the rows that try a strength, and a compensated output's inputs and groups.
_ROWS_TRIED, _MOST_COMPENSATED, _MOST_GROUPS = 512, 8192, 64


@dataclass(frozen=True, eq=False)
class Stored:
    """A weight as the file holds it."""

    codes: np.ndarray  # In the 8-bit type, and the weight's own layout
    scales: np.ndarray  # (outputs), or one for all
    correction: np.ndarray | None  # (outputs), to add to its bias

    def dequantised(self, axis: int) -> np.ndarray:
        shape = [-1 if other == axis else 1 for other in range(self.codes.ndim)]
        array = self.codes.astype(np.float32)
        array *= self.scales.reshape(shape)
        return array


@dataclass(frozen=True, eq=False)
class Fitted:
    layer: Layer
    factors: np.ndarray | None  # (channels). They multiply its inputs, and divide its weights.
    scales: Mapping[ir.Value, float]  # Of each input, after the factors
    stored: Mapping[Weight, Stored]


def scale_for(
    peaks: np.ndarray, to: Scaled, around: Format, smoothing: Smoothing = np.ones_like
) -> float:
    """Of a tensor with these `peaks` (blocks, ...), as an `Observer` records them."""
    # FP8's steps are relative, so more room costs it nothing.
    largest = reach(peaks, smoothing) * (HEADROOM if to == FP8 else 1)
    return float(_scales(np.float32(min(largest, around.largest)), to, around))


def fit(layer: Layer, seen: Observer, to: Scaled, around: Format) -> Fitted:
    """`around` is the type of the layer's scales, bias and result."""
    matrix = np.concatenate([weight.as_matrix(layer.groups) for weight in layer.weights], axis=1)
    rows, peaks = seen.rows(layer), seen.channel_peaks[layer]
    trial = _Trial(layer, matrix, peaks, to, around)
    strength = 0 if rows is None or not layer.can_be_smoothed else trial.best_strength(rows)
    factors = trial.factors(strength)
    if factors is None:
        scales = {value: scale_for(seen.peaks[value], to, around) for value in layer.inputs}
    else:
        scales = dict.fromkeys(layer.inputs, trial.input_scale(strength))
    smoothed, steps = trial.weights(strength)
    codes = to.nearest(smoothed / steps)
    corrections = None
    if rows is not None:
        given = trial.inputs(rows, strength)
        has_biases = all(weight.biases for weight in layer.weights)
        if matrix.shape[2] <= _MOST_COMPENSATED and layer.groups <= _MOST_GROUPS:
            # With a bias to take up the mean error, only the rest matters.
            varying = given - given.mean(axis=1, keepdims=True) if has_biases else given
            varying = varying / (np.abs(varying).max() or 1)
            for group, each in enumerate(varying):
                wanted = smoothed[group] / steps[group]
                codes[group] = compensated(wanted, each.T @ each, to.nearest, _DAMPING)
        codes = codes.clip(-to.largest, to.largest)
        if has_biases:
            means = (array.mean(axis=1, keepdims=True) for array in (rows, given))
            corrections = matrix @ next(means).mT - (codes * steps) @ next(means).mT
    stored = {
        weight: Stored(
            weight.from_matrix(codes[:, part]).astype(to.dtype.numpy()),
            steps[0, 0, 0] if trial.has_one_scale else steps[:, part].reshape(-1),
            None if corrections is None else corrections[:, part].reshape(-1),
        )
        for weight, part in _parts(layer)
    }
    return Fitted(layer, factors, scales, stored)


class _Trial:
    """One layer's arithmetic under any smoothing."""

    def __init__(
        self, layer: Layer, matrix: np.ndarray, peaks: np.ndarray, to: Scaled, around: Format
    ) -> None:
        self._matrix, self._peaks, self._to, self._around = matrix, peaks, to, around
        # Before 10.6, TensorRT has no FP8 dense layer with a scale for each output.
        self.has_one_scale = to == FP8 and layer.is_dense

    def best_strength(self, rows: np.ndarray) -> float:
        """Of smoothing, or 0 if none lowers the layer's error."""
        rows = rows[:, :: -(-rows.shape[1] // _ROWS_TRIED)]
        exact = rows @ self._matrix.mT

        def error(strength: float) -> float:
            smoothed, steps = self.weights(strength)
            weights = self._to.nearest(smoothed / steps) * steps
            found = relative_l2(exact, self.inputs(rows, strength) @ weights.mT)
            return found if strength else _WORTH_SMOOTHING * found

        return min((0, *_STRENGTHS), key=error)

    def factors(self, strength: float) -> np.ndarray | None:
        return _factors(self._peaks[SAMPLED].max(axis=0), strength) if strength else None

    def input_scale(self, strength: float) -> float:
        smoothing = functools.partial(_factors, strength=strength)
        return scale_for(self._peaks, self._to, self._around, smoothing)

    def inputs(self, rows: np.ndarray, strength: float) -> np.ndarray:
        scale = np.float32(self.input_scale(strength))
        return self._to.nearest(rows * (self._by_column(strength) / scale)) * scale

    def weights(self, strength: float) -> tuple[np.ndarray, np.ndarray]:
        """The smoothed matrix, and its scales (groups, outputs, 1)."""
        smoothed = self._matrix / self._by_column(strength)
        peaks = np.abs(smoothed).max(axis=2, keepdims=True)
        peaks[:] = peaks.max() if self.has_one_scale else peaks
        return smoothed, _scales(peaks, self._to, self._around)

    def _by_column(self, strength: float) -> np.ndarray:
        if (factors := self.factors(strength)) is None:
            return np.ones((), np.float32)
        groups, _, width = self._matrix.shape
        return np.repeat(factors, groups * width // len(factors)).reshape(groups, 1, width)


def _factors(peaks: np.ndarray, strength: float) -> np.ndarray:
    """They shrink the channels that stand out. None is enlarged: a quiet one may not stay so."""
    usual = max(np.quantile(peaks, 0.25), peaks.max() / _MOST_SHRINKING, 1e-30)
    return FP16.rounded(np.maximum(peaks / usual, 1) ** -strength).astype(np.float32)


def _scales(peaks: np.ndarray | np.float32, to: Scaled, around: Format) -> np.ndarray:
    """Positive, exact in the type `around`, and rounded up so that `peaks` still fit."""
    kind = around.dtype.numpy()
    wanted = np.asarray(np.minimum(peaks, around.largest / 1.01) / np.float32(to.largest))
    near = np.maximum(wanted, max(around.smallest_normal * around.step, 2.0**-100)).astype(kind)
    return np.where(near < wanted, np.nextafter(near, kind.type(np.inf)), near).astype(np.float32)


def _parts(layer: Layer) -> Iterator[tuple[Weight, slice]]:
    """Each weight's outputs, among those of a group."""
    start = 0
    for weight in layer.weights:
        count = weight.array.shape[weight.output_axis] // layer.groups
        yield weight, slice(start, start := start + count)
