"""Disparity maps on disk, and as pictures."""

from pathlib import Path

import numpy as np
from PIL import Image

from enginesmith.common.errors import InputError

TRUTH_SUFFIXES = (".npy", ".pfm")
_KITTI_UNIT = 256  # Its 16-bit PNG files count 1/256 px, and 0 is unknown.
# From far to near. Lightness rises all the way, so the picture also reads in grey.
_COLOURS = np.array([(12, 8, 56), (88, 24, 128), (184, 56, 108), (244, 132, 44), (252, 244, 160)])


def read_truth(path: Path) -> np.ndarray:
    """A float32 (H, W) disparity that is not finite where it is unknown."""
    try:
        if path.suffix.lower() == ".npy":
            truth = np.load(path, allow_pickle=False).squeeze().astype(np.float32)
        else:
            with Image.open(path) as image:
                if image.mode != "F" and not image.mode.startswith("I"):
                    raise ValueError("an 8-bit picture has no known scale")
                truth = np.asarray(image, np.float32)
                truth = truth if image.mode == "F" else np.where(truth, truth / _KITTI_UNIT, np.inf)
    except (OSError, ValueError, EOFError) as error:
        cause = getattr(error, "strerror", None) or error
        raise InputError(f"Cannot read the true disparity {path}: {cause}.") from error
    if truth.ndim != 2 or not np.isfinite(truth).any():
        raise InputError(
            f"{path} must be one map with some known values; its shape is {truth.shape}."
        )
    return truth


def write_pfm(path: Path, disparity: np.ndarray) -> None:
    Image.fromarray(disparity).save(path, "PPM")


def coloured(disparity: np.ndarray) -> Image.Image:
    """Scaled between the 1st and the 99th percentile, so that outliers do not flatten it."""
    far, near = np.percentile(disparity, (1, 99))
    stops = np.linspace(far, max(near, far + 1e-3), len(_COLOURS))
    channels = [np.interp(disparity, stops, channel) for channel in _COLOURS.T]
    return Image.fromarray(np.stack(channels, axis=2).round().astype(np.uint8))
