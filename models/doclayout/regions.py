"""From the graph's outputs to what a user sees: regions, in reading order, with outlines."""

from dataclasses import dataclass

import cv2
import numpy as np
from PIL import Image
from scipy.special import expit

from enginesmith.common.base.arrays import Arrays
from enginesmith.common.vision.objects import Objects
from enginesmith.common.vision.queries import decode
from enginesmith.common.vision.results import Namer, corners, outlined
from enginesmith.models.doclayout.conventions import BOXES, LOGITS, MASKS, ORDER

_SIMPLIFY = 0.004  # An outline may stray from its mask by this share of its length.
_CUT_CORNER = 45  # Degrees. The published post-processing moves such a corner inwards.


@dataclass(frozen=True)
class Region:
    """In the page's pixels."""

    order: int  # From 1
    label: int
    score: float
    box: list[float]  # Left, top, right, bottom
    polygon: list[tuple[float, float]]


def queries(outputs: Arrays, index: int, height: int, width: int) -> Objects:
    return decode(outputs[LOGITS][index], outputs[BOXES][index], height, width, background=False)


def places(order_logits: np.ndarray) -> np.ndarray:
    """For each query, the expected number of queries that are read before it."""
    before = expit(order_logits.astype(np.float64))
    return np.triu(before, 1).sum(axis=0) + np.triu(1 - before, 1).sum(axis=1)


def regions(outputs: Arrays, pixels: np.ndarray, threshold: float) -> list[Region]:
    """Those of the batch's first page. A query that passes in two classes gives two regions."""
    height, width = pixels.shape[:2]
    found, place = queries(outputs, 0, height, width), places(outputs[ORDER][0])
    best = np.argsort(-found.chances, axis=None, kind="stable")[: len(found.chances)]
    pairs = zip(*np.unravel_index(best, found.chances.shape), strict=True)
    kept = sorted((p for p in pairs if found.chances[p] >= threshold), key=lambda p: place[p[0]])
    result = []
    for order, (query, label) in enumerate(kept, 1):
        box, outline = found.boxes[query].astype(np.float32), []
        if MASKS in outputs:
            mask = expit(outputs[MASKS][0, query]) > threshold
            outline = _outline(mask, box.astype(int), height, width)
        polygon = outline if len(outline) >= 4 else corners(box.astype(int).tolist())
        score = float(found.chances[query, label])
        result.append(Region(order, int(label), score, box.tolist(), polygon))
    return result


def drawn(pixels: np.ndarray, found: list[Region], name: Namer) -> Image.Image:
    """The page with its regions, numbered in reading order."""
    return outlined(pixels, ((r.polygon, f"{r.order} {name(r.label)}", r.label) for r in found))


def _outline(
    mask: np.ndarray, box: np.ndarray, height: int, width: int
) -> list[tuple[float, float]]:
    """The outward corners of the largest part of `mask` in `box`."""
    origin, size = box[:2], box[2:] - box[:2]
    cells = np.divide(mask.shape[::-1], [width, height], dtype=np.float32)
    (left, top), (right, bottom) = (box.reshape(2, 2) * cells).round().astype(int).clip(0)
    inside = mask[top:bottom, left:right].astype(np.uint8)
    if size.min() <= 0 or not inside.any():
        return []
    enlarged = cv2.resize(inside, size.tolist(), interpolation=cv2.INTER_NEAREST)
    parts, _ = cv2.findContours(enlarged, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
    if not parts:
        return []
    edge = max(parts, key=cv2.contourArea)
    points = cv2.approxPolyDP(edge, _SIMPLIFY * cv2.arcLength(edge, True), True)[:, 0] @ [1, 1j]
    back, ahead = np.roll(points, 1) - points, np.roll(points, -1) - points
    outward = (back * ahead.conj()).imag < 0
    points, back, ahead = points[outward], back[outward], ahead[outward]
    sharp = np.abs(np.abs(np.angle(back / ahead, deg=True)) - _CUT_CORNER) < 1
    inwards = np.exp(1j * np.angle(back / np.abs(back) + ahead / np.abs(ahead)))
    points += sharp * inwards * (np.abs(back) + np.abs(ahead)) / 2 + complex(*origin)
    return list(zip(points.real.tolist(), points.imag.tolist(), strict=True))
