"""Reads pictures as users save them."""

import contextlib
import itertools
import os
import warnings
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
import pi_heif
from PIL import Image, ImageOps

from enginesmith.common.base import ledger
from enginesmith.common.base.errors import InputError
from enginesmith.common.base.limits import MAX_PIXELS

_SUFFIXES = {".bmp", ".heic", ".heif", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".webp"}
_SUFFIXES |= {".tif", ".tiff"}
_DAMAGED = (OSError, EOFError, ValueError, TypeError, SyntaxError, Image.DecompressionBombError)

Photo = str | os.PathLike | Image.Image | np.ndarray

pi_heif.register_heif_opener()


def read_rgb(path: Path) -> np.ndarray:
    """An upright float32 (H, W, 3) array on the 0..255 scale."""
    with opened(path) as image:
        return to_rgb(image)


def as_rgb(photo: Photo) -> np.ndarray:
    """As `read_rgb`, also for a Pillow image, or an array (H, W), (H, W, 3) or (H, W, 4)."""
    if isinstance(photo, str | os.PathLike):
        return read_rgb(Path(photo))
    if isinstance(photo, Image.Image):
        try:
            return to_rgb(photo)
        except _DAMAGED as error:
            raise InputError(f"Cannot use the image: {error}.") from error
    if not isinstance(photo, np.ndarray):
        raise InputError(
            f"A photo is a path, a Pillow image or an array, not a {type(photo).__name__}."
        )
    pixels = photo[:, :, None] if photo.ndim == 2 else photo
    has_channels = pixels.ndim == 3 and pixels.shape[2] in (1, 3, 4)
    if not has_channels or not 0 < pixels.size <= 4 * MAX_PIXELS:
        raise InputError(f"A photo's array is (H, W), (H, W, 3) or (H, W, 4), not {photo.shape}.")
    if photo.dtype not in (np.uint8, np.uint16):  # Floats may be in 0..1 or in 0..255.
        raise InputError(f"A photo's array is of uint8 or uint16 RGB, not {photo.dtype}.")
    rgb = np.broadcast_to(pixels[:, :, :3], (*pixels.shape[:2], 3)).astype(np.float32)
    return rgb / np.float32(257) if photo.dtype == np.uint16 else rgb


def read_frames(path: Path) -> Iterator[tuple[np.ndarray, int]]:
    """Each page of a TIFF, or another file's one picture, on white paper, and their count."""
    with opened(path) as image:
        count = getattr(image, "n_frames", 1) if image.format == "TIFF" else 1
    for index in range(count):
        with opened(path) as image:
            image.seek(index)
            pixels = to_rgb(image)
            if image.has_transparency_data and not image.mode.startswith("I"):
                alpha = np.asarray(ImageOps.exif_transpose(image).convert("RGBA"))[:, :, 3:]
                pixels = 255 - (255 - pixels) * (alpha / np.float32(255))
        yield pixels, count


@contextlib.contextmanager
def opened(path: Path) -> Iterator[Image.Image]:
    """Whatever goes wrong while the picture is decoded becomes an error that names the file."""
    ledger.enter_inputs(path)
    try:
        # Given a name, Pillow maps an uncompressed TIFF, and scrambles one that is rotated.
        with warnings.catch_warnings(), path.open("rb") as file:
            warnings.simplefilter("ignore")
            with Image.open(file) as image:
                yield image
    except _DAMAGED as error:
        cause = getattr(error, "strerror", None) or str(error).partition(" <_io")[0]
        raise InputError(f"Cannot read the image {path}: {cause.strip().rstrip('.')}.") from error


def to_rgb(image: Image.Image) -> np.ndarray:
    """As `read_rgb`, for an open image. An alpha channel is dropped."""
    if image.width * image.height > MAX_PIXELS:
        raise ValueError(f"it has more than {MAX_PIXELS:,} pixels")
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


def image_files(
    paths: Iterable[Path], suffixes: Iterable[str] = (), recursive: bool = False
) -> list[Path]:
    """The given files, and the images (or files with `suffixes`) in the given folders, by name."""
    wanted = _SUFFIXES | set(suffixes)
    files = []
    for path in paths:
        if not path.is_dir():
            files.append(path)
            continue
        below = _all_below(path, set()) if recursive else path.iterdir()
        inside = [p for p in below if p.suffix.lower() in wanted and p.name[0] != "."]
        if not inside:
            raise InputError(f"The folder {path} holds no images ({', '.join(sorted(wanted))}).")
        files += sorted(inside)
    return files


def _all_below(folder: Path, seen: set[str]) -> Iterator[Path]:
    """Links are followed, each folder is read once, and hidden ones are passed over."""
    seen.add(os.path.realpath(folder))
    for path in sorted(folder.iterdir()):
        if not path.is_dir():
            yield path
        elif not path.name.startswith((".", "__MACOSX")) and os.path.realpath(path) not in seen:
            yield from _all_below(path, seen)


def result_stems(files: Iterable[Path]) -> dict[Path, str]:
    """A name for each file's results: its stem, with a number where two files share one."""
    stems: dict[Path, str] = {}
    for file in dict.fromkeys(files):
        numbered = (f"{file.stem}_{number}" for number in itertools.count(2))
        names = itertools.chain([file.stem], numbered)
        stems[file] = next(name for name in names if name not in stems.values())
    return stems


def whole_bytes(pixels: np.ndarray) -> np.ndarray:
    """From floats on the 0..255 scale."""
    return pixels if pixels.dtype == np.uint8 else pixels.round().clip(0, 255).astype(np.uint8)


def read_bytes(path: Path) -> np.ndarray:
    """As `read_rgb`, in uint8."""
    return whole_bytes(read_rgb(path))
