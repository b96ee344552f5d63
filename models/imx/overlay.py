"""One image's result, in the photo's own pixels: as data, and drawn on the photo."""

from collections.abc import Mapping
from typing import Any

import cv2
import numpy as np
from PIL import Image, ImageDraw

from enginesmith.common.base.arrays import Arrays
from enginesmith.common.gates.metrics import Comparison
from enginesmith.common.report.drawing import Outline, colour_of, corners, outlined
from enginesmith.common.report.pictures import drawings, first_output
from enginesmith.models.imx.card import INPUT, Card
from enginesmith.models.imx.metrics import SHOWN_SCORE
from enginesmith.models.imx.preprocessing import as_input
from enginesmith.models.imx.results import Objects, chances, objects

_TOP = 5
_TINT = 0.45
_ENLARGED = 480  # A smaller input is enlarged for the report, so that its captions can be read.


def shown(
    pixels: np.ndarray, outputs: Arrays, card: Card, least_score: float
) -> tuple[list[dict[str, Any]], Image.Image]:
    """`outputs` are those of a batch whose first image is `pixels`, (H, W, 3) in 0..255."""
    height, width = pixels.shape[:2]
    if card.task == "classify":
        chance = chances(outputs, card)[0]
        best = [_entry(card, i, chance[i]) for i in np.argsort(-chance, kind="stable")[:_TOP]]
        frame = Outline(corners((0, 0, width - 1, height - 1)), _caption(best[0]), best[0]["class"])
        return best, outlined(pixels, [frame])
    found = objects(outputs, 0, card, least_score)
    left, top, columns, rows = card.preprocessing.placement(height, width)
    origin, scale = np.array([left, top]), np.array([width / columns, height / rows])
    entries = [_entry(card, *both) for both in zip(found.labels, found.scores, strict=True)]
    for index, entry in enumerate(entries):
        box = ((found.boxes[index].reshape(2, 2) - origin) * scale).clip(0, (width, height))
        entry["box"] = box.ravel().tolist()
        if found.keypoints is not None:
            points = found.keypoints[index]
            entry["keypoints"] = np.hstack(
                [(points[:, :2] - origin) * scale, points[:, 2:]]
            ).tolist()
    tinted = _tinted(pixels, found, card)
    picture = outlined(
        tinted, [Outline(corners(e["box"]), _caption(e), e["class"]) for e in entries]
    )
    for x, y, *seen in (point for entry in entries for point in entry.get("keypoints", ())):
        if not seen or seen[0] >= 0.5:
            ImageDraw.Draw(picture).circle(
                (x, y), max(max(height, width) / 150, 2), "yellow", "black"
            )
    return entries, picture


def compared(c: Comparison, card: Card) -> Mapping[str, Image.Image]:
    if card.task == "other" or c.inputs[INPUT].dtype != np.uint8:
        return first_output(c)
    pixels = 255 * as_input(c.inputs[INPUT][0]).transpose(1, 2, 0)
    zoom = max(_ENLARGED // max(pixels.shape), 1)
    pixels = pixels.repeat(zoom, 0).repeat(zoom, 1)
    pair = (shown(pixels, side, card, SHOWN_SCORE)[1] for side in (c.reference, c.candidate))
    return drawings(next(pair), next(pair), "the float model")


def _entry(card: Card, label: int, score: float) -> dict[str, Any]:
    return {"label": card.label(label), "class": int(label), "score": float(score)}


def _caption(entry: Mapping[str, Any]) -> str:
    return f"{entry['label']} {entry['score']:.2f}"


def _tinted(pixels: np.ndarray, found: Objects, card: Card) -> np.ndarray:
    fit, (height, width) = card.preprocessing, pixels.shape[:2]
    left, top, columns, rows = fit.placement(height, width)
    pixels = pixels.copy()
    for label, mask in zip(found.labels, () if found.masks is None else found.masks, strict=False):
        whole = cv2.resize(mask.astype(np.float32), (fit.width, fit.height))
        inside = cv2.resize(whole[top : top + rows, left : left + columns], (width, height)) > 0.5
        pixels[inside] += _TINT * (np.array(colour_of(label), np.float32) - pixels[inside])
    return pixels
