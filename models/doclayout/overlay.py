"""A page with its regions drawn on it, numbered in reading order."""

from collections.abc import Mapping, Sequence

import numpy as np
from PIL import Image

from enginesmith.common.gates.metrics import Comparison
from enginesmith.common.vision.drawing import Outline, outlined
from enginesmith.common.vision.pictures import drawings
from enginesmith.models.doclayout.conventions import INPUT, SCORE_THRESHOLD
from enginesmith.models.doclayout.regions import Region, regions


def overlay(pixels: np.ndarray, found: Sequence[Region], labels: Mapping[int, str]) -> Image.Image:
    outlines = (Outline(r.polygon, f"{r.order} {r.name(labels)}", r.label) for r in found)
    return outlined(pixels, outlines)


def compared(c: Comparison, labels: Mapping[int, str]) -> Mapping[str, Image.Image]:
    pixels = 255 * c.inputs[INPUT][0].transpose(1, 2, 0)
    reference, candidate = (
        overlay(pixels, regions(side, 0, pixels, SCORE_THRESHOLD), labels)
        for side in (c.reference, c.candidate)
    )
    return drawings(reference, candidate, "regions")
