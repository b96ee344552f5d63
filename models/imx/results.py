"""What a user sees of one image's outputs."""

from dataclasses import dataclass

import numpy as np
from scipy.special import softmax

from enginesmith.common.base.arrays import Arrays
from enginesmith.models.imx.card import Card


@dataclass(frozen=True, eq=False)
class Objects:
    """In the input's pixels, best first."""

    boxes: np.ndarray  # (N, 4): left, top, right, bottom
    scores: np.ndarray
    labels: np.ndarray
    keypoints: np.ndarray | None  # (N, points, 2 or 3): x, y and visibility
    masks: np.ndarray | None  # (N, h, w) booleans, of the prototypes' size and inside the boxes


def chances(outputs: Arrays, card: Card) -> np.ndarray:
    """A classifier's, (B, classes)."""
    return softmax(outputs["classes"], axis=1) if card.gives_logits else outputs["classes"]


def objects(outputs: Arrays, index: int, card: Card, least_score: float) -> Objects:
    scores = outputs["scores"][index]
    kept = (scores >= least_score) & (scores > 0)
    boxes, keypoints, masks = outputs["boxes"][index][kept], None, None
    if card.keypoint_shape:
        keypoints = outputs["keypoints"][index][kept].reshape(-1, *card.keypoint_shape)
    if card.task == "segment":
        logits = np.tensordot(outputs["coefficients"][index][kept], outputs["prototypes"][index], 1)
        cell = card.preprocessing.height / logits.shape[1]
        y, x = (np.indices(logits.shape[1:]) + 0.5) * cell
        left, top, right, bottom = boxes.T[:, :, None, None]
        masks = (logits > 0) & (left <= x) & (x < right) & (top <= y) & (y < bottom)
    return Objects(
        boxes, scores[kept], outputs["labels"][index][kept].astype(int), keypoints, masks
    )
