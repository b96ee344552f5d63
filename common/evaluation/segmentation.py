"""Mean intersection over union, from pictures whose pixels are classes' numbers."""

from pathlib import Path

import numpy as np
from PIL import ImageOps

from enginesmith.common.base import progress
from enginesmith.common.base.errors import InputError
from enginesmith.common.evaluation.accuracy import Accuracy, Finder, paired_by_stem, subfolder
from enginesmith.common.inputs.images import opened, read_bytes

_IGNORED = 255


def segmentation_accuracy(find: Finder, classes: int, data: Path) -> Accuracy:
    """The mean is over the classes that the labels or the results have."""
    masks = paired_by_stem(subfolder(data, ["images"]), subfolder(data, ["masks", "labels"]))
    values = {value for file in masks.values() for value in np.unique(_read_mask(file)).tolist()}
    # A mask of two classes is mostly saved in black and white.
    is_black_and_white = classes == 2 and values <= {0, _IGNORED}
    past = {value for value in values - {_IGNORED} if not 0 <= value < classes}
    if past:
        raise InputError(
            f"The masks of {data} have the class {min(past)}, and the model has {classes}."
        )
    right, wanted, found = np.zeros((3, classes))
    for image in progress.track(masks, "Segmenting"):
        truth, result = _read_mask(masks[image]), find(read_bytes(image))
        assert isinstance(result, np.ndarray)
        if truth.shape != result.shape:
            sizes = " and ".join("{1}x{0}".format(*x.shape) for x in (truth, result))
            raise InputError(f"{masks[image]} and its image are {sizes}.")
        truth = truth // _IGNORED if is_black_and_white else truth
        truth, result = truth[truth != _IGNORED], result[truth != _IGNORED]
        for total, some in ((right, truth[truth == result]), (wanted, truth), (found, result)):
            total += np.bincount(some[some >= 0], minlength=classes)
    if not wanted.any():
        raise InputError(f"Every pixel of the masks of {data} is {_IGNORED}, which is ignored.")
    either = wanted + found - right
    miou = float(np.mean(right[either > 0] / either[either > 0]))
    share = float(right.sum() / wanted.sum())
    return Accuracy.on(list(masks), {"miou": miou, "pixel_accuracy": share})


def _read_mask(file: Path) -> np.ndarray:
    """A palette's indices are the classes. Grey may have been saved as RGB."""
    with opened(file) as image:
        mask = np.atleast_3d(np.asarray(ImageOps.exif_transpose(image), np.int32))
        colours = mask[:, :, : 3 if mask.shape[2] > 2 else 1]
        if image.format == "JPEG" or (colours != mask[:, :, :1]).any():
            raise ValueError("a mask holds classes' numbers, in a grey or a palette PNG")
    return mask[:, :, 0]
