"""What a quantised ONNX file says of itself, in its metadata."""

import dataclasses
import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np
import pydantic

from enginesmith.common.base.arrays import Arrays, Runner
from enginesmith.common.base.errors import InputError
from enginesmith.common.inputs.images import whole_bytes
from enginesmith.common.inputs.json_file import require_format
from enginesmith.common.vision.card import Card as VisionCard
from enginesmith.common.vision.preprocessing import Placement, Preprocessing
from enginesmith.common.vision.suppression import Suppression
from enginesmith.common.vision.tasks import Classification, Detection, Task

INPUT = "input"
_FORMAT, _VERSION = "enginesmith.imx", 1
# What each task's outputs hold, in their order. `other` is a recipe's, with any outputs.
OUTPUTS = {
    "classify": ("classes",),
    "detect": ("boxes", "scores", "labels", "count"),
    "pose": ("boxes", "scores", "labels", "keypoints"),
    "segment": ("boxes", "scores", "labels", "coefficients", "prototypes"),
}


@dataclass(frozen=True)
class Framing(Preprocessing):
    """The camera stretches its frame or crops it, to the nearest pixel. It cannot pad."""

    def placement(self, height: int, width: int) -> Placement:
        if self.fit != "crop":
            return super().placement(height, width)
        scale = max(self.height / height, self.width / width) / self.share
        rows, columns = round(height * scale), round(width * scale)
        left, top = (self.width - columns) // 2, (self.height - rows) // 2
        return Placement(left, top, columns, rows, (height, width))


@dataclass(frozen=True)
class Card:
    task: Literal["classify", "detect", "pose", "segment", "other"]
    preprocessing: Framing
    labels: tuple[str, ...] = ()
    gives_logits: bool = False  # A classifier's output may be chances already.
    keypoint_shape: tuple[int, int] | None = None  # Points, and x, y and perhaps visibility
    suppression: Suppression | None = None

    @property
    def vision(self) -> VisionCard:
        """For outputs that are named by what they hold."""
        task: Task = Detection(self.labels, keypoint_shape=self.keypoint_shape)
        if self.task == "classify":
            task = Classification(self.labels, self.gives_logits)
        return VisionCard(self.preprocessing, None if self.task == "other" else task)

    def fitted(self, pixels: np.ndarray) -> np.ndarray:
        """(H, W, 3) on the 0..255 scale to bytes (3, height, width). The network normalises."""
        return self.preprocessing.fitted(whole_bytes(pixels)).transpose(2, 0, 1)

    def each_image(self, run: Runner, inputs: Arrays) -> Arrays:
        """Runs a batch an image at a time, and names the outputs by what they hold."""
        results = [run({INPUT: as_input(image[None])}).values() for image in inputs[INPUT]]
        outputs = [np.concatenate(parts) for parts in zip(*results, strict=True)]
        names = OUTPUTS.get(self.task) or [f"output_{index}" for index in range(len(outputs))]
        return dict(zip(names, outputs, strict=True))

    def metadata(self) -> dict[str, str]:
        """Ours, and the keys that programs written for Ultralytics' files read."""
        stored = {"format": _FORMAT, "version": _VERSION} | dataclasses.asdict(self)
        size = [self.preprocessing.height, self.preprocessing.width]
        theirs: dict[str, object] = {"task": self.task, "imgsz": size, "batch": 1, "channels": 3}
        theirs |= {"names": dict(enumerate(self.labels)), "stride": 32 if self.suppression else 1}
        theirs |= {"args": {"nms": bool(self.suppression)}}
        theirs |= {"kpt_shape": list(self.keypoint_shape)} if self.keypoint_shape else {}
        return {key: str(value) for key, value in theirs.items()} | {_FORMAT: json.dumps(stored)}


def read_card(metadata: Mapping[str, str], path: Path) -> Card:
    try:
        stored = json.loads(metadata[_FORMAT])
        require_format(stored, path, _FORMAT, _VERSION)
        return pydantic.TypeAdapter(Card).validate_python(stored)
    except (KeyError, ValueError, AttributeError) as error:
        raise InputError(
            f"{path} was not written by `enginesmith export imx`: its metadata does not say what "
            "its task is and how to feed it."
        ) from error


def as_input(images: np.ndarray) -> np.ndarray:
    """Bytes become 0..1. A recipe's own samples are floats already."""
    scaled = images / np.float32(255) if images.dtype == np.uint8 else images
    return np.ascontiguousarray(scaled, np.float32)
