"""A stereo graph's error against true disparities."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from enginesmith.common.base import progress
from enginesmith.common.base.errors import InputError
from enginesmith.common.evaluation.accuracy import Accuracy, subfolder
from enginesmith.common.inputs.images import image_files
from enginesmith.models.stereo.inference.disparity_files import TRUTH_SUFFIXES, read_truth
from enginesmith.models.stereo.inference.predict import disparities
from enginesmith.models.stereo.metrics import accuracy
from enginesmith.models.stereo.pairs import paired_files, partners, read_pair
from enginesmith.runtime.model import Model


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
    found = image_files([truth], TRUTH_SUFFIXES)
    if len(found) != len(lefts):
        raise InputError(f"There are {len(lefts)} pairs and {len(found)} true disparities.")
    return partners(list(lefts), found, "true disparity", True)


def error_against(disparity: np.ndarray, path: Path) -> tuple[float, float]:
    """As `accuracy` gives it."""
    truth = read_truth(path)
    if truth.shape != disparity.shape:
        raise InputError(f"{path} has shape {truth.shape}, and its images have {disparity.shape}.")
    return accuracy(disparity, truth)
