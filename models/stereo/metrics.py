"""Errors in pixels of disparity."""

import numpy as np

from enginesmith.common.metrics import Comparison, Metric
from enginesmith.models.stereo.conventions import OUTPUT

BAD_PIXEL = 2.0  # Middlebury's threshold


def _drift(comparison: Comparison) -> np.ndarray:
    return np.abs(comparison.candidate[OUTPUT] - comparison.reference[OUTPUT])


# At a depth edge the last bit decides between two surfaces, so no limit is set on the worst pixel.
ONNX_METRICS = (
    Metric("onnx_mean_px", 0.001, lambda c: float(_drift(c).mean()), "px"),
    Metric("onnx_p99_9_px", 0.01, lambda c: float(np.quantile(_drift(c), 0.999)), "px"),
)
# A tenth of a good model's own error, and a few pixels along the edges.
FP16_METRICS = (
    Metric("mean_px", 0.15, lambda c: float(_drift(c).mean()), "px"),
    Metric("over_1px_percent", 0.5, lambda c: 100 * float(np.mean(_drift(c) > 1)), "%"),
)


def accuracy(disparity: np.ndarray, truth: np.ndarray) -> tuple[float, float]:
    """The mean error in pixels and the percentage off by over 2, where the truth is finite."""
    errors = np.abs(disparity - truth)[np.isfinite(truth)]
    return float(errors.mean()), 100 * float(np.mean(errors > BAD_PIXEL))
