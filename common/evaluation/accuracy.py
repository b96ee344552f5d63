"""A file's accuracy on labelled data, and how much of it is lost."""

import hashlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from enginesmith.common.base.errors import InputError
from enginesmith.common.inputs.images import image_files
from enginesmith.common.vision.results import Result

Finder = Callable[[np.ndarray], Result]  # From RGB bytes
SCORES = ("top1", "top5", "map", "map50", "mask_map", "keypoint_map", "miou", "pixel_accuracy")
ERRORS = ("mean_px", "over_2px")  # Of these, less is better.
SPLITS = ("val", "valid", "validation", "test")
LOSS = "_loss"  # After a measure's name, it names a limit.


@dataclass(frozen=True)
class Data:
    """The flags `--data`, and `--images` for labels that do not say where theirs are."""

    path: Path
    images: Path | None = None


@dataclass(frozen=True)
class Accuracy:
    values: Mapping[str, float]  # Shares go from 0 to 1.
    images: int
    digest: str  # Of the images' names and sizes, to tell one set of them from another

    @classmethod
    def on(cls, images: Sequence[Path], values: Mapping[str, float]) -> "Accuracy":
        listed = sorted((image.name, image.stat().st_size) for image in images)
        return cls(values, len(images), hashlib.sha256(repr(listed).encode()).hexdigest()[:12])


def loss(measure: str, reference: float, value: float) -> float:
    return value - reference if measure in ERRORS else reference - value


def split_of(data: Path, splits: Sequence[str] = SPLITS) -> Path:
    """The first of the `splits` that a dataset's folder has, or else that folder."""
    return next(filter(Path.is_dir, (data / split for split in splits)), data)


def subfolder(data: Path, names: Iterable[str]) -> Path:
    """The first of these that `data` has, in any case."""
    names, inside = list(names), {p.name.lower(): p for p in split_of(data).glob("*") if p.is_dir()}
    if found := next(filter(None, map(inside.get, names)), None):
        return found
    raise InputError(
        f"For this model --data is a folder with {names[0]}/ in it, and {data} is not."
    )


def paired_by_stem(images: Path, labels: Path) -> dict[Path, Path]:
    """Each image below one folder, to the picture with its name below the other."""
    ours, theirs = (
        {p.relative_to(top).with_suffix(""): p for p in image_files([top], recursive=True)}
        for top in (images, labels)
    )
    if lone := theirs.keys() - ours.keys():
        raise InputError(f"The labels {theirs[min(lone)]} match no image in {images}.")
    if lone := ours.keys() - theirs.keys():
        raise InputError(f"The image {ours[min(lone)]} has no labels of its name in {labels}.")
    return {ours[stem]: theirs[stem] for stem in ours}
