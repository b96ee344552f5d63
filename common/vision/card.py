"""What an export says of a vision model, so that `predict`, `run` and `eval` can use its files."""

import dataclasses
import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pydantic
from PIL import Image

from enginesmith.common.base.arrays import Arrays
from enginesmith.common.base.errors import InputError
from enginesmith.common.gates.budgets import EIGHT_BIT_BUDGET, EXPORT_BUDGET, FP16_BUDGET
from enginesmith.common.gates.metrics import Comparison, Metric, relative_error
from enginesmith.common.inputs.json_file import require_format
from enginesmith.common.vision import metrics
from enginesmith.common.vision.camera import Camera
from enginesmith.common.vision.pictures import drawings, first_output
from enginesmith.common.vision.preprocessing import Placement, Preprocessing
from enginesmith.common.vision.results import Result, drawn
from enginesmith.common.vision.tasks import Classification, Detection, Segmentation, Task

ENDING = "_vision.json"
_FORMAT, _VERSION = "enginesmith.vision", 1
# FP16 has steps of 0.5 px above 512, and a box's edge is the sum of a few such numbers. Eight bits
# move a logit by a few tenths, and so a score by about a tenth. Pixels are the input's.
_LIMITS = {
    "fp32": {"px": 0.02, "score": 2e-4, "percent": 0.05, "relative": EXPORT_BUDGET},
    "fp16": {"px": 2, "score": 0.02, "percent": 2, "relative": FP16_BUDGET},
    "quantized": {"px": 8, "score": 0.15, "percent": 10, "relative": EIGHT_BIT_BUDGET},
}
_RELATIVE = {"fp32": "error", "fp16": "fp16_error", "quantized": "quantized_error"}
_READABLE = 480  # Pixels. A smaller input is enlarged, so that captions on it can be read.


@dataclass(frozen=True)
class Card:
    preprocessing: Preprocessing
    task: Task | None = None
    camera: Camera | None = None
    # Of a detector, as its samples show them
    parts: tuple[str, ...] = ()  # The names that `Detection.unpacked` gives
    sure: float = metrics.SHOWN_SCORE  # Less if no sample has an object that scores so much

    @classmethod
    def from_stored(cls, content: Mapping[str, Any], path: Path) -> "Card":
        require_format(dict(content), path, _FORMAT, _VERSION)
        try:
            return pydantic.TypeAdapter(cls).validate_python(content)
        except pydantic.ValidationError as error:
            raise InputError(f"{path} is malformed: {error.errors()[0]['msg']}.") from error

    def stored(self) -> dict[str, Any]:
        content = {"format": _FORMAT, "version": _VERSION} | dataclasses.asdict(self)
        return json.loads(json.dumps(content))

    @property
    def extent(self) -> np.ndarray:
        """The box that the network sees, in the outputs' pixels."""
        box = np.array([0.0, 0, self.preprocessing.width, self.preprocessing.height])
        if self.camera is None:
            return box
        return self.preprocessing.placement(self.camera.height, self.camera.width).in_photo(box)

    def fed(self, rgb: np.ndarray) -> tuple[np.ndarray, Placement]:
        """The graph's input for RGB bytes, and the photo's place among the outputs' pixels."""
        if self.camera is None:
            return self.preprocessing(rgb), self.preprocessing.placement(*rgb.shape[:2])
        frame, at = self.camera.framed(rgb, self.preprocessing.fit)
        return frame[None], at

    def read(
        self, outputs: Arrays, at: Placement, threshold: float | None = None, for_map: bool = False
    ) -> Result:
        """The first image's. `for_map` gives all classes, and the file's boxes uncut."""
        if isinstance(task := self.task, Detection):
            # A graph that suppresses has had its threshold chosen.
            usual = task.suppression.conf if task.suppression else metrics.SHOWN_SCORE
            least = usual if threshold is None else threshold
            found = task.found(outputs, self.extent, least, every_class=for_map).in_photo(at)
            return found if for_map else found.clipped(*at.photo)
        if threshold is not None:
            raise InputError("--threshold is for a detector, and this model is none.")
        if isinstance(task, Classification):
            return task.chances(outputs)[0]
        if task is None:
            raise InputError("The model's recipe states no task, so its outputs cannot be read.")
        return task.classes(outputs, at.in_photo(self.extent), *at.photo)

    def pictures(self, c: Comparison) -> Mapping[str, Image.Image]:
        """Each side's results, drawn on the first image of the input."""
        if (task := self.task) is None:
            return first_output(c)
        image = np.asarray(next(iter(c.inputs.values()))[0])
        pixels = self.camera.decoded(image) if self.camera else self.preprocessing.undone(image)
        (rows, columns), zoom = pixels.shape[:2], max(_READABLE // max(pixels.shape), 1)
        pixels = pixels.repeat(zoom, 0).repeat(zoom, 1)
        at = Placement(0, 0, columns, rows, pixels.shape[:2])
        return drawings(c, lambda side: drawn(pixels, self.read(side, at), task.label), "results")

    def metrics(self, strictness: str) -> list[Metric]:
        """`strictness` is `fp32`, `fp16` or `quantized`."""
        limits, task = _LIMITS[strictness], self.task
        found = [relative_error(limits["relative"], _RELATIVE[strictness])]
        if isinstance(task, Classification):
            found = metrics.chance_metrics(task, limits["score"]) + (found if task.logits else [])
        elif isinstance(task, Segmentation):
            found += metrics.mask_metrics(limits["percent"])
        elif task:
            pixels = round(limits["px"] * np.ptp(self.extent[::2]) / self.preprocessing.width, 3)
            own = {"box_px": pixels, "score_error": limits["score"]}
            own |= {"objects_relabelled": limits["percent"]}
            own |= {"keypoint_px": pixels} if "keypoints" in self.parts else {}
            own |= {"mask_mismatch": limits["percent"]} if "prototypes" in self.parts else {}
            errors = metrics.DetectionErrors(task, self.extent, self.sure)
            found = errors.metrics({n: float(x) for n, x in own.items()}, "labels" in self.parts)
        prefix = "onnx_" if strictness == "fp32" else ""
        return [dataclasses.replace(metric, name=prefix + metric.name) for metric in found]
