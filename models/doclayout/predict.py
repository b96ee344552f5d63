"""From a page to its regions, in reading order."""

import itertools
import json
import os
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from enginesmith.common.base import progress
from enginesmith.common.base.errors import InputError
from enginesmith.common.inputs.images import Photo, as_rgb
from enginesmith.common.inputs.text_file import read_lines
from enginesmith.common.vision.tasks import Detection
from enginesmith.models.doclayout import conventions as graph
from enginesmith.models.doclayout.pages import network_input, read_pages
from enginesmith.models.doclayout.regions import Region, regions
from enginesmith.models.pipeline.artifact import finite_results, image_shape
from enginesmith.runtime.model import Model
from enginesmith.trt.engine_file import is_engine

_OUTPUTS = (graph.LOGITS, graph.BOXES, graph.ORDER)


class Predictor:
    def __init__(self, model: Model) -> None:
        self._model = model
        self._batch, _, *self._size = image_shape(model, [graph.INPUT], "document layout")
        self.label = Detection(_labels(model)).label

    def __call__(
        self, page: Photo, threshold: float = graph.SCORE_THRESHOLD, number: int = 1
    ) -> dict[str, Any]:
        """`width`, `height` and `regions`. `number` chooses a page of a PDF or a TIFF."""
        if not 0 <= threshold <= 1 or number < 1:
            raise InputError("The threshold is a score from 0 to 1, and pages count from 1.")
        if isinstance(page, str | os.PathLike):
            pages = (each.pixels for each in read_pages(Path(page)))
        else:
            pages = (as_rgb(each) for each in [page])
        if (pixels := next(itertools.islice(pages, number - 1, None), None)) is None:
            raise InputError(f"The document has no page {number}.")
        return self.described(pixels, self.regions(pixels, threshold))

    def regions(self, pixels: np.ndarray, threshold: float) -> list[Region]:
        """Of a page (H, W, 3) on the 0..255 scale."""
        fed = network_input(pixels, *self._size)[None].repeat(self._batch, axis=0)
        return regions(finite_results(self._model, {graph.INPUT: fed}, _OUTPUTS), pixels, threshold)

    def described(self, pixels: np.ndarray, found: list[Region]) -> dict[str, Any]:
        listed = [asdict(r) | {"label": self.label(r.label), "class": r.label} for r in found]
        return {"width": pixels.shape[1], "height": pixels.shape[0], "regions": listed}


def _labels(model: Model) -> list[str]:
    if is_engine(model.path):
        return read_lines(model.side_file(graph.LABELS_ENDING))
    if graph.LABELS_KEY not in model.metadata:
        progress.note(f"{model.path} does not name its classes, so they are numbered.")
    return json.loads(model.metadata.get(graph.LABELS_KEY, "[]"))
