"""Reads pictures as users save them."""

import warnings
from collections.abc import Iterable
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from enginesmith.common.errors import InputError

MAX_PIXELS = 150_000_000  # Above the largest phone and medium-format sensors.
_SUFFIXES = {".bmp", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp"}


def read_rgb(path: Path) -> np.ndarray:
    """An upright float32 (H, W, 3) array on the 0..255 scale."""
    try:
        with warnings.catch_warnings(action="ignore"), Image.open(path) as image:
            if image.width * image.height > MAX_PIXELS:
                raise ValueError(f"it has more than {MAX_PIXELS:,} pixels")
            return to_rgb(image)
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
        cause = getattr(error, "strerror", None) or error
        raise InputError(f"Cannot read the image {path}: {cause}.") from error


def to_rgb(image: Image.Image) -> np.ndarray:
    """As `read_rgb`, for an open image. An alpha channel is dropped."""
    upright = ImageOps.exif_transpose(image)
    if upright.mode == "F":
        raise ValueError("its pixels are floats of no known scale; save it with 8 or 16 bits")
    if upright.mode.startswith("I"):
        # Pillow's own conversion clips 16-bit grey at 255.
        grey = np.asarray(upright, np.float32) / 257
        return np.repeat(grey[:, :, None], 3, axis=2)
    return np.asarray(upright.convert("RGB"), np.float32)


def resized(pixels: np.ndarray, height: int, width: int) -> np.ndarray:
    """A float32 (H, W) or (H, W, C) array at another size, smoothed where it shrinks."""
    if pixels.ndim == 3:
        return np.stack([resized(plane, height, width) for plane in np.moveaxis(pixels, 2, 0)], 2)
    return np.asarray(Image.fromarray(pixels).resize((width, height), Image.Resampling.BILINEAR))


def image_files(paths: Iterable[Path], suffixes: Iterable[str] = ()) -> list[Path]:
    """The given files, and the images (or files with `suffixes`) in the given folders, by name."""
    wanted = _SUFFIXES | set(suffixes)
    files = []
    for path in paths:
        if not path.is_dir():
            files.append(path)
            continue
        inside = [p for p in path.iterdir() if p.suffix.lower() in wanted and p.name[0] != "."]
        if not inside:
            raise InputError(f"The folder {path} holds no images ({', '.join(sorted(wanted))}).")
        files += sorted(inside)
    return files
