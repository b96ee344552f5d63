"""A stereo graph's error against true disparities."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from enginesmith.common.base import ledger, progress
from enginesmith.common.base.errors import InputError
from enginesmith.common.evaluation.accuracy import Accuracy, subfolder
from enginesmith.common.inputs.images import image_files, opened
from enginesmith.models.stereo.inference.predict import disparities
from enginesmith.models.stereo.metrics import accuracy
from enginesmith.models.stereo.pairs import paired_files, partners, read_pair
from enginesmith.runtime.model import Model

_TRUTH_SUFFIXES = (".npy", ".pfm")
_KITTI_UNIT = 256  # Its 16-bit PNG files count 1/256 px, and 0 is unknown.


def stereo_accuracy(model: Model, data: Path) -> Accuracy:
    """`data` holds `left`, `right` and `disparity`. Each pair counts once."""
    files = paired_files([subfolder(data, ["left"])], [subfolder(data, ["right"])])
    lefts = [left for left, _ in files]
    truths, errors = truth_files(lefts, subfolder(data, ["disparity", "disp"])), []
    for both, truth in progress.track(list(zip(files, truths, strict=True)), "Measuring disparity"):
        errors.append(error_against(disparities(model, [read_pair(*both)])[0], truth))
    mean, bad = np.mean(errors, axis=0).tolist()
    return Accuracy.on(lefts, {"mean_px": mean, "over_2px": bad / 100})


def truth_files(lefts: Sequence[Path], truth: Path) -> list[Path]:
    """One for each left image."""
    found = image_files([truth], _TRUTH_SUFFIXES)
    if len(found) != len(lefts):
        raise InputError(f"There are {len(lefts)} pairs and {len(found)} true disparities.")
    return partners(list(lefts), found, "true disparity", True)


def error_against(disparity: np.ndarray, path: Path) -> tuple[float, float]:
    """As `accuracy` gives it."""
    truth = _read_truth(path)
    if truth.shape != disparity.shape:
        raise InputError(f"{path} has shape {truth.shape}, and its images have {disparity.shape}.")
    return accuracy(disparity, truth)


def _read_truth(path: Path) -> np.ndarray:
    """A float32 (H, W) disparity that is not finite where it is unknown."""
    truth = _from_npy(path) if path.suffix.lower() == ".npy" else _from_picture(path)
    if truth.ndim != 2 or not np.isfinite(truth).any():
        raise InputError(
            f"{path} must be one map with some known values; its shape is {truth.shape}."
        )
    return truth


def _from_npy(path: Path) -> np.ndarray:
    ledger.enter_inputs(path)
    try:
        with path.open("rb") as file:
            return np.lib.format.read_array(file).squeeze().astype(np.float32)
    except (OSError, TypeError, ValueError, EOFError) as error:
        cause = getattr(error, "strerror", None) or error
        raise InputError(f"Cannot read the true disparity {path}: {cause}.") from error


def _from_picture(path: Path) -> np.ndarray:
    with opened(path) as image:
        if image.mode != "F" and not image.mode.startswith("I"):
            raise ValueError("as a true disparity, an 8-bit picture has no known scale")
        truth = np.asarray(image, np.float32)
        return truth if image.mode == "F" else np.where(truth, truth / _KITTI_UNIT, np.inf)
