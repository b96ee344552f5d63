"""One photo's result, as plain data and drawn on the photo."""

import colorsys
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from enginesmith.common.inputs.images import whole_bytes
from enginesmith.common.vision.objects import Objects

# A classifier's chances (classes,), a map of classes (H, W), or objects, in the photo's pixels
Result = np.ndarray | Objects
Entries = list[dict[str, Any]]
Namer = Callable[[int], str]
Outline = tuple[Sequence[tuple[float, float]], str, int]  # Its points, its caption and its class
_GOLDEN = 0.618  # Steps of this much round the hue circle keep neighbouring classes apart.
_TOP = 5
_TINT = 0.45
_VISIBLE = 0.5


def entries(result: Result, name: Namer) -> Entries:
    """The best classes, each class's share of a map, or the objects."""

    def entry(label: int, **more: Any) -> dict[str, Any]:
        plain = {key: value.tolist() for key, value in more.items()}
        return {"label": name(label), "class": int(label), **plain}

    if isinstance(result, Objects):
        parts = {"score": result.scores, "box": result.boxes, "keypoints": result.keypoints}
        return [
            entry(label, **{key: part[row] for key, part in parts.items() if part is not None})
            for row, label in enumerate(result.labels)
        ]
    if result.ndim == 1:
        return [entry(i, score=result[i]) for i in np.argsort(-result, kind="stable")[:_TOP]]
    shares = np.bincount(result[result >= 0]) / result.size
    return [entry(i, share=shares[i]) for i in np.argsort(-shares, kind="stable") if shares[i]]


def caption(entry: dict[str, Any]) -> str:
    value = f"{entry['score']:.2f}" if "score" in entry else f"{entry['share']:.0%}"
    return f"{entry['label']} {value}"


def summary(found: Entries) -> str:
    return ", ".join(map(caption, found[:_TOP])) or "nothing found"


def drawn(pixels: np.ndarray, result: Result, name: Namer) -> Image.Image:
    """`pixels` is (H, W, 3) on the 0..255 scale."""
    (height, width), found = pixels.shape[:2], entries(result, name)
    pixels, whole = pixels.astype(np.float32), (0, 0, width - 1, height - 1)
    for row, entry in enumerate(found):
        inside = None
        if isinstance(result, Objects) and result.prototypes is not None:
            inside = result.mask(row, height, width)
        elif "share" in entry:
            inside = result == entry["class"]
        if inside is not None:
            pixels[inside] += _TINT * (np.array(_colour(entry["class"])) - pixels[inside])
    shown = found if isinstance(result, Objects) else found[:1]
    outlines = ((corners(e.get("box", whole)), caption(e), e["class"]) for e in shown)
    picture, radius = outlined(pixels, outlines), max(max(height, width) / 150, 2)
    for x, y, *seen in (point for entry in found for point in entry.get("keypoints", ())):
        if not seen or seen[0] >= _VISIBLE:
            ImageDraw.Draw(picture).circle((x, y), radius, "yellow", "black")
    return picture


def corners(box: Sequence[float]) -> list[tuple[float, float]]:
    left, top, right, bottom = box
    return [(left, top), (right, top), (right, bottom), (left, bottom)]


def outlined(pixels: np.ndarray, outlines: Iterable[Outline]) -> Image.Image:
    picture = Image.fromarray(whole_bytes(pixels))
    pen, size = ImageDraw.Draw(picture), max(max(picture.size) // 60, 11)
    font = ImageFont.load_default(size)
    for points, text, label in outlines:
        pen.line([*points, points[0]], _colour(label), max(size // 6, 2))
        x, y = (min(axis) for axis in zip(*points, strict=True))
        corner = max(x, 0), max(y - 1.4 * size, 0)  # Above the region, if there is room
        left, top, right, bottom = pen.textbbox(corner, text, font)
        pen.rectangle((left - 2, top - 2, right + 2, bottom + 2), _colour(label))
        pen.text(corner, text, "white", font)
    return picture


def _colour(label: int) -> tuple[int, ...]:
    return tuple(int(255 * c) for c in colorsys.hsv_to_rgb(label * _GOLDEN % 1, 0.9, 0.75))
