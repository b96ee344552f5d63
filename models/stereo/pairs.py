"""Stereo pairs as the graph takes them. Nothing here needs PyTorch."""

import itertools
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from enginesmith.common.base import progress
from enginesmith.common.base.arrays import Arrays
from enginesmith.common.base.errors import InputError
from enginesmith.common.inputs.images import Photo, as_rgb, image_files, resized, whole_bytes
from enginesmith.common.vision.camera import Camera
from enginesmith.common.vision.preprocessing import Preprocessing
from enginesmith.models.stereo.conventions import INPUTS, PIXEL_DEVIATION, PIXEL_MEAN


@dataclass(frozen=True, eq=False)
class Pair:
    """Two float32 (H, W, 3) images on the 0..255 scale."""

    name: str
    left: np.ndarray
    right: np.ndarray

    def resized(self, height: int, width: int) -> "Pair":
        return Pair(
            self.name, resized(self.left, height, width), resized(self.right, height, width)
        )


def paired_files(left: Sequence[Path], right: Sequence[Path]) -> list[tuple[Path, Path]]:
    """Files in the order given, and the images of folders by what varies in their names."""
    lefts, rights = image_files(left), image_files(right)
    if len(lefts) != len(rights):
        raise InputError(f"There are {len(lefts)} left images and {len(rights)} right ones.")
    by_name = any(path.is_dir() for path in (*left, *right))
    return list(zip(lefts, partners(lefts, rights, "right one", by_name), strict=True))


def partners(lefts: list[Path], others: list[Path], what: str, by_name: bool) -> list[Path]:
    """`others`, as many as `lefts`, in the order that goes with those."""
    ours, theirs = _frames(lefts), _frames(others)
    if ours == theirs:
        return others
    if by_name:
        if (lone := set(ours) - set(theirs)) and set(ours) & set(theirs):
            raise InputError(
                f"The left image {lefts[ours.index(min(lone))]} has no {what} of its name or "
                "number, though others have. Remove the odd frames, or list the files in order."
            )
        first, second = (
            sorted(zip(*side, strict=True)) for side in ((ours, lefts), (theirs, others))
        )
        found = {left: other for (_, left), (_, other) in zip(first, second, strict=True)}
        others = [found[left] for left in lefts]
    if not by_name or set(ours) != set(theirs):
        progress.note(
            f"The names differ, so the files are paired in order: {lefts[0].name} with "
            f"{others[0].name}, up to {lefts[-1].name} with {others[-1].name}."
        )
    return others


def _frames(files: Sequence[Path]) -> list[tuple[str, ...]]:
    """Each name's words and numbers, without those that all begin or end with, such as `left`."""
    names = (re.findall(r"\d+|[^\W\d_]+", file.stem.lower()) for file in files)
    parts = [[w.zfill(24) for w in name if w not in ("left", "right")] for name in names]
    for _ in ("start", "end") if parts else ():
        places = enumerate(itertools.zip_longest(*parts))
        shared = next((index for index, words in places if len(set(words)) > 1), len(parts[0]))
        parts = [name[shared:][::-1] for name in parts]
    return list(map(tuple, parts))


def read_pair(left: Photo, right: Photo) -> Pair:
    """Files, or pictures that are in memory."""
    given = {"the left one": left, "the right one": right}
    names = [str(p) if isinstance(p, str | os.PathLike) else side for side, p in given.items()]
    pair = Pair(Path(names[0]).name, as_rgb(left), as_rgb(right))
    if pair.left.shape != pair.right.shape:
        sizes = ["{1}x{0}".format(*image.shape) for image in (pair.left, pair.right)]
        raise InputError(
            f"The images of a pair must be the same size: {names[0]} is {sizes[0]} and "
            f"{names[1]} is {sizes[1]} (width x height)."
        )
    return pair


def motorcycle(height: int, width: int) -> tuple[Pair, np.ndarray]:
    """Middlebury's pair as scikit-image ships it, and its disparity, infinite where unknown.

    It is the top-left corner of the pair, which is scaled first if it is smaller than the size
    asked for, or more than half as large again.
    """
    from skimage import data

    left, right, truth = data.stereo_motorcycle()
    pair = Pair("motorcycle", left.astype(np.float32), right.astype(np.float32))
    scale = max(height / truth.shape[0], width / truth.shape[1])
    if not 2 / 3 <= scale <= 1:
        rows, columns = (int(np.ceil(side * scale)) for side in truth.shape)
        pair = pair.resized(rows, columns)
        near = [
            ((np.arange(n) + 0.5) * m / n).astype(int)
            for n, m in zip((rows, columns), truth.shape, strict=True)
        ]
        truth = truth[np.ix_(*near)] * (columns / truth.shape[1])
    corner = np.s_[:height, :width]
    return Pair(pair.name, pair.left[corner], pair.right[corner]), truth[corner]


def near_scene(height: int, width: int, max_disp: int) -> Pair:
    """A photo held close in front of another, far nearer than anything in the motorcycle pair."""
    from skimage import data

    widest = min(max_disp, width // 2)
    wall = resized(data.coffee().astype(np.float32), height, width + widest // 4)
    left, right = wall[:, :width].copy(), wall[:, widest // 4 :].copy()
    card = resized(data.chelsea().astype(np.float32), height // 2, width // 2)
    for image, start in ((left, width * 7 // 16), (right, width * 7 // 16 - widest * 3 // 4)):
        image[height // 4 : height // 4 + len(card), start : start + width // 2] = card
    return Pair("near scene", left, right)


def graph_inputs(pairs: Sequence[Pair], uint8: bool, camera: Camera | None = None) -> Arrays:
    """One batch: a camera's frames, or (B, 3, H, W) in bytes or with ImageNet's normalisation."""

    def taken(image: np.ndarray) -> np.ndarray:
        if camera:
            return camera.encoded(whole_bytes(image))
        normalised = ((image - PIXEL_MEAN) / PIXEL_DEVIATION).astype(np.float32)
        return (whole_bytes(image) if uint8 else normalised).transpose(2, 0, 1)

    sides = [pair.left for pair in pairs], [pair.right for pair in pairs]
    batches = (np.ascontiguousarray(np.stack([taken(each) for each in side])) for side in sides)
    return dict(zip(INPUTS, batches, strict=True))


def preprocessing(height: int, width: int) -> Preprocessing:
    """A pair that fits is padded, which keeps its detail and range. A larger one shrinks."""
    mean, std = np.divide(PIXEL_MEAN, 255).tolist(), np.divide(PIXEL_DEVIATION, 255).tolist()
    return Preprocessing("pad", height, width, mean=mean, std=std)
