"""Splits the user's photos into those that calibrate and those that judge."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from enginesmith.common.base import progress
from enginesmith.common.base.arrays import spaced
from enginesmith.common.base.errors import InputError
from enginesmith.common.inputs.images import read_bytes
from enginesmith.models.imx.card import Card

_MOST_PHOTOS = 256  # Ranges and means have long settled by then.
_HELD_OUT = 4  # One photo in this many
# A share of a few photos is a coarse figure, so each is also judged cut and mirrored, until there
# are this many views. A detector's view has several objects, and costs more.
_VIEWS, _DETECTOR_VIEWS = 128, 32
_SMALLEST_CUT = 0.6  # Of a side


@dataclass(frozen=True, eq=False)
class Images:
    """Each array is (N, C, H, W): bytes, or a recipe's floats."""

    calibration: np.ndarray
    varied: np.ndarray  # The same, with further views of them
    held_out: np.ndarray
    held_out_names: Sequence[str]


def from_photos(files: Sequence[Path], card: Card) -> Images:
    if len(files) > _MOST_PHOTOS:
        progress.note(f"{_MOST_PHOTOS} of the {len(files)} images are used, evenly spaced.")
        files = spaced(files, _MOST_PHOTOS)
    wanted = _DETECTOR_VIEWS if card.suppression else _VIEWS
    count = -(-wanted // max(len(files) // _HELD_OUT, 1))
    views: dict[bytes, tuple[str, np.ndarray]] = {}  # A copy of a photo would not be held out.
    for file in progress.track(files, "Reading the images"):
        pixels = read_bytes(file)
        each = np.stack([card.fitted(_view(pixels, i, len(views))) for i in range(count)])
        views.setdefault(hashlib.sha256(each[0].tobytes()).digest(), (file.name, each))
    return _split(list(views.values()))


def from_samples(samples: np.ndarray) -> Images:
    distinct = {sample.tobytes(): (f"sample {i}", sample[None]) for i, sample in enumerate(samples)}
    return _split(list(distinct.values()))


def _split(photos: Sequence[tuple[str, np.ndarray]]) -> Images:
    if len(photos) < 2:
        raise InputError(
            "At least 2 different images are needed, one to calibrate with and one to judge with. "
            "Give 32 or more that are like what the camera will see."
        )
    held = set(range(min(_HELD_OUT, len(photos)) - 1, len(photos), _HELD_OUT))
    used = [views for index, (_, views) in enumerate(photos) if index not in held]
    return Images(
        calibration=np.stack([views[0] for views in used]),
        varied=np.concatenate(used),
        held_out=np.concatenate([photos[index][1] for index in sorted(held)]),
        held_out_names=[photos[index][0] for index in sorted(held)],
    )


def _view(pixels: np.ndarray, index: int, seed: int) -> np.ndarray:
    """The first is the photo itself."""
    if not index:
        return pixels
    chance = np.random.default_rng([seed, index])
    sides = np.array(pixels.shape[:2])
    height, width = np.ceil(sides * chance.uniform(_SMALLEST_CUT, 1)).astype(int)
    top, left = chance.integers(0, sides - (height, width) + 1)
    cut = pixels[top : top + height, left : left + width]
    return np.ascontiguousarray(cut[:, ::-1] if index % 2 else cut)
