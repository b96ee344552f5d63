"""Each Gaussian's error in each output, summed up as mean, p99, p99.9 and max."""

import functools
import math
from collections.abc import Mapping

import numpy as np

from enginesmith.common.base.arrays import Arrays
from enginesmith.common.gates.metrics import Comparison, Metric, metrics_of
from enginesmith.models.sharp.conventions import COLOURS, OPACITIES, POSITIONS, ROTATIONS, SCALES

_UNITS = {"position": "%", "scale": "%", "rotation": "degrees", "colour": "", "opacity": ""}
_STATISTICS = ("mean", "p99", "p99_9", "max")

# The rotations' are the original script's, as are the worst colour and opacity. Its position and
# scale were absolute, which says little across a hundredfold range of depths.
ONNX_LIMITS = {
    "position_p99": 0.03,
    "position_max": 1,
    "scale_p99": 0.03,
    "scale_max": 1,
    "rotation_mean": 0.01,
    "rotation_p99": 0.1,
    "rotation_p99_9": 1,
    "rotation_max": 10,
    "colour_p99": 1e-4,
    "colour_max": 2e-3,
    "opacity_p99": 1e-4,
    "opacity_max": 5e-3,
}
# A far point's depth is ill-conditioned, so its worst gets much room. The angle of a quaternion
# that was nearly 0 before it was normalised can be anything, so only its tail has a limit.
FP16_LIMITS = {
    "position_p99": 1,
    "position_p99_9": 3,
    "position_max": 25,
    "scale_p99": 1,
    "scale_p99_9": 3,
    "scale_max": 25,
    "rotation_p99": 0.5,
    "rotation_p99_9": 5,
    "colour_max": 0.02,
    "opacity_max": 0.02,
}
# A splat is seen from near its camera. There 3 % of depth is under a pixel of parallax for each 30,
# and a Gaussian is about a pixel wide, so 5 % of its size or 3 degrees of its turn do not show.
QUANTIZED_LIMITS = {
    "position_p99": 3,
    "position_p99_9": 10,
    "position_max": 50,
    "scale_p99": 5,
    "scale_p99_9": 15,
    "scale_max": 50,
    "rotation_p99": 3,
    "rotation_p99_9": 15,
    "colour_p99": 0.01,
    "colour_max": 0.1,
    "opacity_p99": 0.02,
    "opacity_max": 0.1,
}


def metrics(limits: Mapping[str, float], prefix: str = "") -> list[Metric]:
    """Every figure is reported, and those in `limits` are judged."""
    units = {f"{output}_{kind}": unit for output, unit in _UNITS.items() for kind in _STATISTICS}
    return metrics_of(_figures, {n: (limits.get(n, math.inf), u) for n, u in units.items()}, prefix)


def errors(reference: Arrays, candidate: Arrays) -> dict[str, np.ndarray]:
    """One value per Gaussian. Position is relative to the distance, and scale to itself."""
    # As (attributes, N), since NumPy reduces a short last axis several times more slowly.
    want, have = (
        {name: side[name][0].T.astype(np.float64, order="C") for name in reference}
        for side in (reference, candidate)
    )
    apart = {name: np.abs(have[name] - want[name]) for name in want}
    length = functools.partial(np.linalg.norm, axis=0)
    tiny = np.finfo(np.float32).tiny
    return {
        "position": 100 * length(apart[POSITIONS]) / np.maximum(length(want[POSITIONS]), tiny),
        "scale": 100 * (apart[SCALES] / np.maximum(want[SCALES], tiny)).max(axis=0),
        "rotation": _degrees(want[ROTATIONS], have[ROTATIONS]),
        "colour": apart[COLOURS].max(axis=0),
        "opacity": apart[OPACITIES],
    }


def _degrees(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """The angle between two rotations, q and -q alike. A quaternion of length 0 is 180 away."""
    with np.errstate(invalid="ignore"):
        a, b = (q / np.linalg.norm(q, axis=0) for q in (first, second))
    # The chord keeps its digits near 0, where the arc cosine of a dot product has none.
    chord = np.minimum(np.linalg.norm(a - b, axis=0), np.linalg.norm(a + b, axis=0))
    return np.nan_to_num(np.degrees(4 * np.arcsin(chord / 2)), nan=180)


def _figures(c: Comparison) -> dict[str, float]:
    return {
        f"{output}_{statistic}": float(value)
        for output, each in errors(c.reference, c.candidate).items()
        for statistic, value in zip(
            _STATISTICS, (each.mean(), *np.quantile(each, [0.99, 0.999, 1])), strict=True
        )
    }
