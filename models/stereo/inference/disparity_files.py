"""Disparity maps on disk."""

from pathlib import Path

import numpy as np
from PIL import Image

from enginesmith.common.base.errors import InputError

TRUTH_SUFFIXES = (".npy", ".pfm")
_KITTI_UNIT = 256  # Its 16-bit PNG files count 1/256 px, and 0 is unknown.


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
