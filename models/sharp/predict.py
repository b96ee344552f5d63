"""From a photo to Gaussians in metres."""

import math
from dataclasses import dataclass
from typing import Any

from enginesmith.common.base.arrays import Arrays
from enginesmith.common.base.errors import InputError
from enginesmith.common.inputs import images
from enginesmith.models.pipeline.artifact import finite_results, image_shape
from enginesmith.models.sharp.conventions import FACTOR, IMAGE, OUTPUTS
from enginesmith.models.sharp.photo import Photo, read_photo
from enginesmith.models.sharp.splats import in_metres
from enginesmith.runtime.model import Model


@dataclass(frozen=True)
class Predictor:
    model: Model

    def __call__(self, photo: images.Photo, focal_px: float | None = None) -> dict[str, Any]:
        """The graph's five outputs, in metres and with no batch axis, and the `focal_px` used."""
        if focal_px is not None and not 0 < focal_px < math.inf:
            raise InputError(f"focal_px must be a positive number of pixels, not {focal_px}.")
        taken = read_photo(photo, focal_px)
        placed = in_metres(gaussians(self.model, taken), taken.focal_px, *taken.pixels.shape[:2])
        return {name: placed[name][0] for name in OUTPUTS} | {"focal_px": taken.focal_px}


def gaussians(model: Model, photo: Photo) -> Arrays:
    """As the graph gives them."""
    image_shape(model, [IMAGE, FACTOR], "SHARP")
    return finite_results(model, photo.inputs(), OUTPUTS)
