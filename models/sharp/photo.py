"""A photo with its focal length, and the network's inputs for it."""

import math
import os
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image

from enginesmith.common.base.arrays import Arrays
from enginesmith.common.inputs import images
from enginesmith.models.sharp.conventions import FACTOR, IMAGE, SIDE

_USUAL_MM = 30  # On 35 mm film
_FILM_DIAGONAL_MM = math.hypot(36, 24)
# A lens under this is a phone's, whose sensor is about so many times smaller than film.
_PHONE_MM, _PHONE_CROP = 10, 8.4


@dataclass(frozen=True, eq=False)
class Photo:
    name: str
    pixels: np.ndarray  # Upright, (H, W, 3), on the 0..255 scale
    focal_px: float
    focal_source: str

    def inputs(self) -> Arrays:
        """Stretched to a square, corner to corner and with no smoothing, as in training."""
        image = self.pixels / np.float32(255)
        for _ in range(2):
            last = len(image) - 1
            at = (np.arange(SIDE, dtype=np.float32) * np.float32(last / (SIDE - 1))).clip(0, last)
            below, above = image[at.astype(int)], image[np.ceil(at).astype(int)]
            share = (at % 1)[:, None, None]
            image = (below + (above - below) * share).swapaxes(0, 1)
        factor = np.array([self.focal_px / self.pixels.shape[1]], np.float32)
        return {IMAGE: np.ascontiguousarray(image.transpose(2, 0, 1)[None]), FACTOR: factor}


def read_photo(picture: images.Photo, focal_px: float | None = None) -> Photo:
    """A file, or a picture that is in memory. An array has no EXIF."""
    if isinstance(picture, str | os.PathLike):
        with images.opened(path := Path(picture)) as image:
            lens = _equivalent_focal_length(image.getexif())
            name, pixels = path.name, images.to_rgb(image)
    else:
        exif = picture.getexif() if isinstance(picture, Image.Image) else Image.Exif()
        lens, name, pixels = _equivalent_focal_length(exif), "", images.as_rgb(picture)
    if focal_px is not None:
        return Photo(name, pixels, focal_px, "given")
    millimetres, source = lens
    diagonal = math.hypot(*pixels.shape[:2])
    return Photo(name, pixels, millimetres * diagonal / _FILM_DIAGONAL_MM, source)


def bundled(name: str) -> Photo:
    """One of scikit-image's."""
    from skimage import data

    return replace(read_photo(getattr(data, name)()), name=name)


def _equivalent_focal_length(exif: Image.Exif) -> tuple[float, str]:
    """In millimetres on 35 mm film, and how it is known."""
    tags = dict(exif) | exif.get_ifd(ExifTags.IFD.Exif)
    film, lens = (
        float(value) if hasattr(value := tags.get(tag, math.nan), "__float__") else math.nan
        for tag in (ExifTags.Base.FocalLengthIn35mmFilm, ExifTags.Base.FocalLength)
    )
    if film >= 1:
        return film, f"EXIF, {film:g} mm equivalent"
    if lens > 0:
        return lens * (_PHONE_CROP if lens < _PHONE_MM else 1), f"EXIF, a {lens:g} mm lens"
    return _USUAL_MM, f"not in the photo, so {_USUAL_MM} mm is assumed"
