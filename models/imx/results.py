"""What a user sees of one image's outputs."""

from collections.abc import Mapping

import numpy as np
from PIL import Image
from scipy.special import softmax

from enginesmith.common.base.arrays import Arrays
from enginesmith.common.gates.metrics import Comparison
from enginesmith.common.vision.metrics import SHOWN_SCORE
from enginesmith.common.vision.objects import Objects
from enginesmith.common.vision.pictures import drawings, enlarged, first_output
from enginesmith.common.vision.results import Result, drawn
from enginesmith.models.imx.card import INPUT, OUTPUTS, Card


def chances(outputs: Arrays, card: Card) -> np.ndarray:
    """A classifier's, (B, classes)."""
    return softmax(outputs["classes"], axis=1) if card.gives_logits else outputs["classes"]


def objects(outputs: Arrays, index: int, card: Card, least_score: float) -> Objects:
    """In the input's pixels, best first."""
    parts = {name: outputs[name][index] for name in OUTPUTS[card.task] if name != "count"}
    parts["labels"] = parts["labels"].astype(int)
    if card.keypoint_shape:
        parts["keypoints"] = parts["keypoints"].reshape(-1, *card.keypoint_shape)
    extent = np.array([0.0, 0, card.preprocessing.width, card.preprocessing.height])
    return Objects(**parts, extent=extent)[(parts["scores"] >= least_score) & (parts["scores"] > 0)]


def result(outputs: Arrays, card: Card, size: tuple[int, ...], least_score: float) -> Result:
    """That of the first image, which was a photo of this height and width."""
    if card.task == "classify":
        return chances(outputs, card)[0]
    found = objects(outputs, 0, card, least_score)
    return found.in_photo(card.preprocessing.placement(*size)).clipped(*size)


def compared(c: Comparison, card: Card) -> Mapping[str, Image.Image]:
    if card.task == "other" or c.inputs[INPUT].dtype != np.uint8:
        return first_output(c)
    pixels = enlarged(c.inputs[INPUT][0].transpose(1, 2, 0))
    found = (
        result(side, card, pixels.shape[:2], SHOWN_SCORE) for side in (c.reference, c.candidate)
    )
    reference, candidate = (drawn(pixels, each, card.label) for each in found)
    return drawings(reference, candidate, "the float model")
