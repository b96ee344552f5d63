"""A detector's objects, drawn on its photo."""

from collections.abc import Mapping

import numpy as np
from PIL import Image

from enginesmith.common.gates.detections import Detections
from enginesmith.common.gates.metrics import Comparison
from enginesmith.common.vision.drawing import Outline, corners, outlined
from enginesmith.common.vision.pictures import drawings
from enginesmith.models.hf.metrics import SCORE_THRESHOLD, TaskMetrics


def overlay(pixels: np.ndarray, found: Detections, labels: Mapping[int, str]) -> Image.Image:
    rows = zip(found.boxes.tolist(), found.labels.tolist(), found.scores, strict=True)
    outlines = (
        Outline(corners(box), f"{labels.get(label, label)} {score:.2f}", label)
        for box, label, score in rows
        if score >= SCORE_THRESHOLD
    )
    return outlined(pixels, outlines)


def compared(
    c: Comparison, metrics: TaskMetrics, labels: Mapping[int, str]
) -> Mapping[str, Image.Image]:
    """The input is normalised, so its range is stretched back to that of a photo."""
    given = np.resize(c.inputs["pixel_values"][0], (3, *c.inputs["pixel_values"].shape[2:]))
    pixels = np.interp(given, (given.min(), given.max()), (0, 255)).transpose(1, 2, 0)
    reference, candidate = (overlay(pixels, found, labels) for found in metrics.found(c, 0))
    return drawings(reference, candidate, "objects")
