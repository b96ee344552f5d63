"""From a photo, a camera's frame or a video to a task's result."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from enginesmith.common.base.arrays import Arrays
from enginesmith.common.inputs.images import Photo, as_rgb, whole_bytes
from enginesmith.common.inputs.video import Video, is_video
from enginesmith.common.vision.card import Card
from enginesmith.common.vision.objects import Objects
from enginesmith.common.vision.results import Entries, Result, entries
from enginesmith.common.vision.tasks import Segmentation


@dataclass(frozen=True)
class Predictor:
    card: Card
    run: Callable[[np.ndarray], Arrays]  # From the graph's one input, for one image

    def __call__(self, photo: Photo, threshold: float | None = None) -> dict[str, Any]:
        """`results`, and any `masks` (N, H, W) or `classes` (H, W); with no task, the outputs.

        A video gives `frames`, each with its `results`. For a camera's graph, an array is a frame.
        """
        task, camera = self.card.task, self.card.camera
        if is_video(photo):
            results = (self.result(frame, threshold) for frame in Video(Path(str(photo))))
            return {"frames": [{"results": self.entries(result)} for result in results]}
        if camera:
            frame, at = camera.fed(photo, self.card.preprocessing.fit)
            fed = frame[None]
        else:
            fed, at = self.card.fed(whole_bytes(as_rgb(photo)))
        if task is None and threshold is None:
            return dict(self.run(fed))
        result = self.card.read(self.run(fed), at, threshold)
        found: dict[str, Any] = {"results": self.entries(result)}
        if isinstance(result, Objects) and result.prototypes is not None:
            found["masks"] = result.masks(*at.photo)
        return found | ({"classes": result} if isinstance(task, Segmentation) else {})

    def result(self, rgb: np.ndarray, threshold: float | None, for_map: bool = False) -> Result:
        """For RGB bytes of any size."""
        fed, at = self.card.fed(rgb)
        return self.card.read(self.run(fed), at, threshold, for_map)

    def entries(self, result: Result) -> Entries:
        assert self.card.task is not None
        return entries(result, self.card.task.label)
