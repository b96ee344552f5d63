"""Synthetic photos of shapes, with their boxes, keypoints and masks."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

NAMES = ("square", "disc", "triangle")


@dataclass(frozen=True, eq=False)
class Scene:
    picture: Image.Image
    classes: np.ndarray  # (N,)
    boxes: np.ndarray  # (N, 4): left, top, right, bottom in pixels
    owners: np.ndarray  # (H, W): 0, or the number of the shape there, from 1


def scene(seed: int, side: int, most: int = 3) -> Scene:
    """Each class has a colour of its own too, so that a minute of training is enough."""
    chance = np.random.default_rng(seed)
    patches = Image.fromarray(chance.integers(20, 110, (4, 4, 3), np.uint8))
    picture = patches.resize((side, side), Image.Resampling.BICUBIC)
    owners = Image.new("L", picture.size)
    classes, boxes = [], np.zeros((0, 4))
    for _ in range(chance.integers(1, most + 1)):
        size = chance.uniform(0.2, 0.55, 2) * side
        corner = chance.uniform(0, side - size)
        if ((boxes[:, :2] < corner + size) & (boxes[:, 2:] > corner)).all(axis=1).any():
            continue
        kind = int(chance.integers(len(NAMES)))
        classes.append(kind)
        boxes = np.vstack([boxes, [*corner, *corner + size]])
        colour = chance.integers(40, 150, 3)
        colour[kind] = chance.integers(170, 256)
        for canvas, fill in ((picture, tuple(colour.tolist())), (owners, len(boxes))):
            pen = ImageDraw.Draw(canvas)
            if NAMES[kind] == "triangle":
                pen.polygon(keypoints(boxes[-1:]).ravel().tolist(), fill)
            else:
                (pen.ellipse if NAMES[kind] == "disc" else pen.rectangle)(boxes[-1].tolist(), fill)
    return Scene(picture, np.array(classes), boxes, np.asarray(owners))


def keypoints(boxes: np.ndarray) -> np.ndarray:
    """(N, 3, 2): the middle of the top, and the two bottom corners."""
    left, top, right, bottom = boxes.T
    return np.stack([(left + right) / 2, top, left, bottom, right, bottom], 1).reshape(-1, 3, 2)


def write_photos(folder: Path, count: int, side: int, most: int = 3, first: int = 10**6) -> Path:
    """By default with seeds that no training uses."""
    folder.mkdir(parents=True, exist_ok=True)
    for seed in range(first, first + count):
        scene(seed, side, most).picture.save(folder / f"{seed}.png")
    return folder


def write_mosaics(folder: Path, count: int, side: int) -> Path:
    """Photos of 640 px with 16 scenes each, whose shapes have the sizes that training saw."""
    folder.mkdir(parents=True, exist_ok=True)
    for number in range(count):
        photo = Image.new("RGB", (640, 640), (60, 60, 60))
        for cell in range(16):
            left, top = (160 * place + (160 - side) // 2 for place in (cell % 4, cell // 4))
            photo.paste(scene(10**6 + 16 * number + cell, side).picture, (left, top))
        photo.save(folder / f"{number}.png")
    return folder
