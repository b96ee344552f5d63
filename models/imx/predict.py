"""What the quantised model finds in a photo, with no camera."""

from typing import Any

import numpy as np
from PIL import Image

from enginesmith.common.base.errors import InputError
from enginesmith.common.inputs.images import Photo, as_rgb
from enginesmith.common.vision.metrics import SHOWN_SCORE
from enginesmith.common.vision.results import drawn, entries
from enginesmith.models.imx.card import INPUT, read_card
from enginesmith.models.imx.results import result
from enginesmith.runtime.model import Model


class Predictor:
    def __init__(self, model: Model) -> None:
        self._model, self.card = model, read_card(model.metadata, model.path)

    def __call__(self, photo: Photo, threshold: float | None = None) -> dict[str, Any]:
        """`results`: the best classes, or the objects. Another task gives its arrays."""
        return self.seen(as_rgb(photo), threshold)[0]

    def seen(
        self, pixels: np.ndarray, threshold: float | None
    ) -> tuple[dict[str, Any], Image.Image | None]:
        """The same, and drawn on the photo."""
        if threshold is not None and not self.card.suppression:
            raise InputError(f"--threshold is for a detector, and {self._model.path} is none.")
        fitted = {INPUT: self.card.fitted(pixels)[None]}
        outputs = self.card.each_image(lambda image: self._model({INPUT: image}), fitted)
        if self.card.task == "other":
            return dict(outputs), None
        least_score = SHOWN_SCORE if threshold is None else threshold
        found = result(outputs, self.card, pixels.shape[:2], least_score)
        return {"results": entries(found, self.card.label)}, drawn(pixels, found, self.card.label)
