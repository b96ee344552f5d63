"""Errors in pixels of disparity."""

import math
from collections.abc import Sequence

import numpy as np

from enginesmith.common.gates.metrics import Comparison, Metric, metrics_of, seen_through
from enginesmith.models.stereo.conventions import OUTPUT

BAD_PIXEL = 2.0  # Middlebury's threshold


def _drift(comparison: Comparison) -> dict[str, float]:
    drift = np.abs(comparison.candidate[OUTPUT] - comparison.reference[OUTPUT])
    return {
        "mean_px": drift.mean(),
        "p99_9_px": float(np.quantile(drift, 0.999)),
        "over_1px_percent": 100 * float(np.mean(drift > 1)),
    }


# At a depth edge the last bit decides between two surfaces, so no limit is set on the worst pixel.
ONNX_METRICS = metrics_of(_drift, {"mean_px": (0.001, "px"), "p99_9_px": (0.01, "px")}, "onnx_")
# A tenth of a good model's own error, and a few pixels along the edges.
FP16_METRICS = metrics_of(_drift, {"mean_px": (0.15, "px"), "over_1px_percent": (0.5, "%")})
# Errors add in squares, so this much drift adds a tenth of a pixel to a good model's own 0.9.
QUANTIZED_METRICS = metrics_of(_drift, {"mean_px": (0.4, "px"), "over_1px_percent": (6, "%")})


def accuracy(disparity: np.ndarray, truth: np.ndarray) -> tuple[float, float]:
    """The mean error in pixels and the percentage off by over 2, where the truth is finite."""
    errors = np.abs(disparity - truth)[np.isfinite(truth)]
    return float(errors.mean()), 100 * float(np.mean(errors > BAD_PIXEL))


def _added_error(c: Comparison) -> float:
    if c.labels is None:
        return math.nan
    before, after = (accuracy(side[OUTPUT], c.labels)[0] for side in (c.reference, c.candidate))
    return max(after - before, 0)


# For samples whose labels are their true disparity
ADDED_ERROR = Metric("added_error_px", 0.1, _added_error, "px")


def at_scale(scale: float, metrics: Sequence[Metric]) -> Sequence[Metric]:
    """For a camera whose frames are so many times the network's size. Limits are the network's."""

    def view(c: Comparison) -> Comparison:
        reference, candidate = (
            {OUTPUT: side[OUTPUT] / scale} for side in (c.reference, c.candidate)
        )
        return Comparison(
            c.inputs, reference, candidate, None if c.labels is None else c.labels / scale
        )

    return metrics if scale == 1 else seen_through(view, metrics)
