"""Draws labelled regions on a picture."""

import colorsys
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from enginesmith.common.inputs.images import whole_bytes

_GOLDEN = 0.618  # Steps of this much round the hue circle keep neighbouring classes apart.


@dataclass(frozen=True)
class Outline:
    points: Sequence[tuple[float, float]]
    caption: str
    kind: int  # Chooses the colour


def colour_of(kind: int) -> tuple[int, ...]:
    return tuple(int(255 * c) for c in colorsys.hsv_to_rgb(kind * _GOLDEN % 1, 0.9, 0.75))


def corners(box: Sequence[float]) -> list[tuple[float, float]]:
    left, top, right, bottom = box
    return [(left, top), (right, top), (right, bottom), (left, bottom)]


def outlined(pixels: np.ndarray, outlines: Iterable[Outline]) -> Image.Image:
    """`pixels` is (H, W, 3) on the 0..255 scale."""
    picture = Image.fromarray(whole_bytes(pixels))
    pen, size = ImageDraw.Draw(picture), max(max(picture.size) // 60, 11)
    font = ImageFont.load_default(size)
    for outline in outlines:
        colour = colour_of(outline.kind)
        pen.line([*outline.points, outline.points[0]], colour, max(size // 6, 2))
        x, y = (min(axis) for axis in zip(*outline.points, strict=True))
        corner = max(x, 0), max(y - 1.4 * size, 0)  # Above the region, if there is room
        left, top, right, bottom = pen.textbbox(corner, outline.caption, font)
        pen.rectangle((left - 2, top - 2, right + 2, bottom + 2), colour)
        pen.text(corner, outline.caption, "white", font)
    return picture
