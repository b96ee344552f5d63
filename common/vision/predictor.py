"""From a photo, a camera's frame or a video to a task's result."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from enginesmith.common.base.arrays import Arrays, Runner
from enginesmith.common.base.errors import InputError, StageError
from enginesmith.common.inputs.images import Photo, as_rgb, whole_bytes
from enginesmith.common.inputs.video import Video, is_video
from enginesmith.common.vision.card import Card
from enginesmith.common.vision.metrics import SHOWN_SCORE
from enginesmith.common.vision.objects import Objects
from enginesmith.common.vision.preprocessing import Placement
from enginesmith.common.vision.results import Result, entries
from enginesmith.common.vision.tasks import Classification, Detection, Segmentation


class Predictor:
    def __init__(self, card: Card, run: Runner, batch: Mapping[str, int]) -> None:
        """`batch` has the graph's one input, and the least number of images that it takes."""
        self.card, self._run = card, run
        ((self._input, self._batch),) = batch.items()

    def __call__(self, photo: Photo, threshold: float | None = None) -> dict[str, Any]:
        """`results`, and any `masks` (N, H, W) or `classes` (H, W); with no task, the outputs.

        A video gives `frames`, each with its `results`. For a camera's graph, an array is a frame.
        """
        task, camera = self.card.task, self.card.camera
        if is_video(photo):
            frames = self.frames(Video(Path(str(photo))), threshold)
            return {"frames": [{"results": self.entries(result)} for _, result in frames]}
        if camera:
            frame, at = camera.fed(photo, self.card.preprocessing.fit)
            fed = frame[None]
        else:
            fed, at = self.card.fed(whole_bytes(as_rgb(photo)))
        if task is None and threshold is None:
            return dict(self._outputs(fed))
        result = self._read(self._outputs(fed), at, threshold)
        found: dict[str, Any] = {"results": self.entries(result)}
        if isinstance(result, Objects) and result.prototypes is not None:
            found["masks"] = result.masks(*at.photo)
        return found | ({"classes": result} if isinstance(task, Segmentation) else {})

    def frames(self, video: Video, threshold: float | None) -> Iterator[tuple[np.ndarray, Result]]:
        return ((frame, self.result(frame, threshold)) for frame in video)

    def result(
        self, rgb: np.ndarray, threshold: float | None = None, for_map: bool = False
    ) -> Result:
        """For RGB bytes of any size. `for_map` gives all classes, and the file's boxes uncut."""
        fed, at = self.card.fed(rgb)
        return self._read(self._outputs(fed), at, threshold, for_map)

    def entries(self, result: Result) -> list[dict[str, Any]]:
        assert self.card.task is not None
        return entries(result, self.card.task.label)

    def _outputs(self, fed: np.ndarray) -> Arrays:
        outputs = self._run({self._input: fed.repeat(self._batch, axis=0)})
        if lost := [name for name, array in outputs.items() if np.isnan(array).any()]:
            raise StageError(
                f"The output {lost[0]!r} holds NaN. Try `enginesmith check` on the file."
            )
        return outputs

    def _read(
        self, outputs: Arrays, at: Placement, threshold: float | None, for_map: bool = False
    ) -> Result:
        task = self.card.task
        if isinstance(task, Detection):
            least = shown_score(task) if threshold is None else threshold
            found = task.found(outputs, self.card.extent, least, every_class=for_map).in_photo(at)
            return found if for_map else found.clipped(*at.photo)
        if threshold is not None:
            raise InputError("--threshold is for a detector, and this model is none.")
        if isinstance(task, Classification):
            return task.chances(outputs)[0]
        if task is None:
            raise InputError("The model's recipe states no task, so its outputs cannot be read.")
        return task.classes(outputs, at.in_photo(self.card.extent), *at.photo)


def shown_score(task: Detection) -> float:
    """A graph that suppresses has had its threshold chosen."""
    return task.suppression.conf if task.suppression else SHOWN_SCORE
