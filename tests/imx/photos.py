"""Real photos: parts of scikit-image's samples."""

from pathlib import Path

import numpy as np
from PIL import Image
from skimage import data

_NAMES = ("astronaut", "chelsea", "coffee", "rocket", "hubble_deep_field", "camera", "coins")


def write_photos(folder: Path, count: int) -> Path:
    folder.mkdir(parents=True, exist_ok=True)
    sources = [
        *(getattr(data, name)() for name in _NAMES),
        data.stereo_motorcycle()[0],
        data.brick(),
    ]
    chance = np.random.default_rng(0)
    for index in range(count):
        source = sources[index % len(sources)]
        side = int(min(source.shape[:2]) * chance.uniform(0.5, 1))
        top, left = chance.integers(0, np.subtract(source.shape[:2], side) + 1)
        Image.fromarray(source[top : top + side, left : left + side]).save(
            folder / f"{index:02}.jpg"
        )
    return folder
