"""A graph that takes a camera's frames, in the terms of the model itself. It needs no PyTorch."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from enginesmith.common.base.arrays import Arrays
from enginesmith.common.gates.metrics import Comparison
from enginesmith.common.vision.preprocessing import Fit
from enginesmith.models.hf.tasks import Task

INPUT = "pixel_values"
BOXES = "boxes"  # In place of `pred_boxes`: left, top, right, bottom in the frame's pixels


def fit_for(task: Task) -> Fit:
    """How a photo of another size becomes a frame."""
    return "letterbox" if task.kind == "boxes" else "stretch" if task.kind == "map" else "crop"


def centred(corners: np.ndarray, extent: Sequence[float]) -> np.ndarray:
    """Centres and sizes, as shares of the box `extent`."""
    origin, sides = np.array(extent[:2]), np.subtract(extent[2:], extent[:2])
    low, high = (corners[..., :2] - origin) / sides, (corners[..., 2:] - origin) / sides
    return np.concatenate([(low + high) / 2, high - low], axis=-1).astype(np.float32)


def in_models_terms(c: Comparison, size: Sequence[int], extent: Sequence[float]) -> Comparison:
    """For metrics, which read only the size of the input. `extent` is its box in the frame."""

    def own(outputs: Arrays) -> Arrays:
        return {n: centred(x, extent) if n == BOXES else x for n, x in outputs.items()}

    inputs = {INPUT: np.broadcast_to(np.float32(0), (1, 1, *size))}
    return dataclasses.replace(
        c, inputs=inputs, reference=own(c.reference), candidate=own(c.candidate)
    )
