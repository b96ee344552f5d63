"""What a vision model's outputs mean."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
from scipy.special import expit, softmax

from enginesmith.common.base.arrays import Arrays
from enginesmith.common.base.errors import InputError
from enginesmith.common.vision.objects import Objects, stretched, surviving
from enginesmith.common.vision.suppression import Suppression

UNSEEN = -1  # In a map of classes, for the pixels that a crop left out


@dataclass(frozen=True)
class _Labelled:
    labels: Sequence[str] = ()  # The classes' names

    def label(self, index: int) -> str:
        return self.labels[index] if 0 <= index < len(self.labels) else str(index)

    def _require_classes(self, count: int) -> None:
        if self.labels and len(self.labels) != count:
            raise InputError(
                f"The task names {len(self.labels)} classes, and the model has {count}."
            )


@dataclass(frozen=True)
class Classification(_Labelled):
    """The first output is (B, classes): logits, or else chances."""

    logits: bool = True
    name: Literal["classification"] = field(default="classification", repr=False)

    def chances(self, outputs: Arrays) -> np.ndarray:
        scores = _first(outputs, "(B, classes)").astype(np.float64)
        self._require_classes(scores.shape[1])
        return softmax(scores, axis=1) if self.logits else scores


@dataclass(frozen=True)
class Segmentation(_Labelled):
    """The first output is logits (B, classes, h, w) that cover the input, or one such map."""

    name: Literal["segmentation"] = field(default="segmentation", repr=False)

    def chances(self, outputs: Arrays) -> np.ndarray:
        logits = _first(outputs, "(B, classes, h, w)")
        self._require_classes(max(logits.shape[1], 2))
        return expit(logits) if logits.shape[1] == 1 else softmax(logits, axis=1)

    def classes(self, outputs: Arrays, extent: np.ndarray, height: int, width: int) -> np.ndarray:
        """The first image's, (height, width). `extent` is the input's box in those pixels."""
        logits = _first(outputs, "(B, classes, h, w)")[0]
        logits = np.concatenate([0 * logits, logits]) if len(logits) == 1 else logits
        best = np.full((height, width), -np.inf, np.float32)
        found = np.full((height, width), UNSEEN)
        for index, plane in enumerate(logits):
            plane = stretched(plane, extent, (0, 0, width, height))
            found[plane > best], best = index, np.fmax(best, plane)
        return found


@dataclass(frozen=True)
class Detection(_Labelled):
    """The outputs are `boxes` (B, N, 4), as left, top, right, bottom in pixels, and `scores`.

    With `labels` (B, N) among them the rows are a list of results, as `Nms` gives. Otherwise they
    are candidates, whose scores are (B, N, classes). There may also be `keypoints` (B, N, points,
    2 or 3), or mask `coefficients` (B, N, M) and `prototypes` (B, M, h, w).

    Attributes:
        packing: Ultralytics' files hold all that in `output0`, and prototypes in `output1`: as
            `candidates` (B, 4 + classes + more, N) with centres and sizes, or as a `list`
            (B, N, 6 + more).
        keypoint_shape: Of a pose whose keypoints are packed or flat.
        suppression: What the graph's own `Nms` does. An export fills it in.
    """

    packing: Literal["candidates", "list"] | None = None
    keypoint_shape: tuple[int, int] | None = None
    suppression: Suppression | None = None
    name: Literal["detection"] = field(default="detection", repr=False)

    def unpacked(self, outputs: Mapping[str, Any]) -> dict[str, Any]:
        """Arrays or tensors, under the names above."""
        if not self.packing:
            shapes = {name: outputs[name].shape for name in ("boxes", "scores") if name in outputs}
            if list(map(len, shapes.values())) != [3, 2 if "labels" in outputs else 3]:
                has = ", ".join(f"{name} {tuple(x.shape)}" for name, x in outputs.items())
                raise InputError(
                    "A detector's outputs are named boxes (B, N, 4), and scores (B, N, classes) or "
                    f"scores and labels (B, N). This model's are {has}."
                )
            parts = {name: outputs[name] for name in _PARTS if name in outputs}
            more = parts.get("keypoints")
        elif self.packing == "list":
            rows = outputs["output0"]
            parts = {"boxes": rows[..., :4], "scores": rows[..., 4], "labels": rows[..., 5]}
            more = rows[..., 6:]
        else:
            rows, end = outputs["output0"].swapaxes(1, 2), 4 + len(self.labels)
            corners = rows[..., [0, 1, 0, 1]]
            corners[..., :2] -= rows[..., 2:4] / 2
            corners[..., 2:] += rows[..., 2:4] / 2
            parts, more = {"boxes": corners, "scores": rows[..., 4:end]}, rows[..., end:]
        if self.keypoint_shape and more is not None:
            parts["keypoints"] = more.reshape(*more.shape[:2], *self.keypoint_shape)
        elif self.packing and "output1" in outputs:
            parts |= {"coefficients": more, "prototypes": outputs["output1"]}
        return parts

    def rows(self, outputs: Arrays, extent: np.ndarray) -> Iterator[Objects]:
        """All of each image's. `extent` is the input's box."""
        whole = self.unpacked(outputs)
        for image in range(len(whole["boxes"])):
            parts = {name: part[image] for name, part in whole.items()}
            if "labels" in parts:
                yield Objects(**parts | {"labels": parts["labels"].astype(int)}, extent=extent)
            else:
                self._require_classes(parts["scores"].shape[1])
                yield Objects.candidates(parts.pop("scores"), **parts, extent=extent)

    def found(
        self, outputs: Arrays, extent: np.ndarray, least: float, every_class: bool = False
    ) -> Objects:
        """The first image's objects that score `least`, best first."""
        rows = next(self.rows(outputs, extent))
        if rows.chances is None:
            return rows.scoring(least)
        rows = rows.for_each_class(least) if every_class else rows
        return rows[surviving(rows, Suppression(least))]


Task = Classification | Segmentation | Detection
_PARTS = ("boxes", "scores", "labels", "keypoints", "coefficients", "prototypes")


def _first(outputs: Arrays, shape: str) -> np.ndarray:
    name = next(iter(outputs))
    if outputs[name].ndim != shape.count(",") + 1:
        raise InputError(
            f"This task's first output is {shape}, and {name} is {outputs[name].shape}."
        )
    return outputs[name]
