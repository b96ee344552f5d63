"""From two photos of any size to disparity and depth."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from enginesmith.common.inputs.images import Photo, resized
from enginesmith.common.vision.camera import Camera
from enginesmith.models.pipeline.artifact import finite_results, image_shape, size_range
from enginesmith.models.stereo.conventions import INPUTS, OUTPUT
from enginesmith.models.stereo.depth import geometry
from enginesmith.models.stereo.depth.calibration import Intrinsics, camera_for
from enginesmith.models.stereo.pairs import Pair, graph_inputs, preprocessing, read_pair
from enginesmith.runtime.model import Model


@dataclass(frozen=True)
class Predictor:
    model: Model

    def __call__(
        self,
        left: Photo,
        right: Photo,
        intrinsics: Intrinsics | None = None,
        baseline: float | None = None,
    ) -> dict[str, np.ndarray]:
        """`disparity` (H, W) in the photos' own pixels. For a camera's graph, an array is a frame.

        With a calibration file, or a 3x3 matrix and the baseline in metres, also `depth` (H, W) and
        the cloud's `points` (N, 3), in metres, with their `colours`.
        """
        source, frames = Camera.of(self.model.contract), None
        if source and (isinstance(left, np.ndarray) or isinstance(right, np.ndarray)):
            frames = [source.fed(side, "pad")[0] for side in (left, right)]
            left, right = map(source.decoded, frames)
        pair = read_pair(left, right)
        camera = camera_for(pair.left, intrinsics, baseline)
        if frames:
            batches = (np.stack([frame] * input_size(self.model)[0]) for frame in frames)
            inputs = dict(zip(INPUTS, batches, strict=True))
            disparity = finite_results(self.model, inputs, [OUTPUT])[OUTPUT][0, 0]
        else:
            (disparity,) = disparities(self.model, [pair])
        results = {OUTPUT: disparity}
        if camera:
            results["depth"] = geometry.depth_of(disparity, camera)
            results["points"], results["colours"] = geometry.cloud_of(disparity, pair.left, camera)
        return results


def input_size(model: Model) -> tuple[int, int, int]:
    """The batch, the height and the width."""
    if camera := Camera.of(model.contract):
        return size_range(model, INPUTS[0], 0)[0], camera.height, camera.width
    batch, _, height, width = image_shape(model, INPUTS, "stereo")
    return batch, height, width


def disparities(model: Model, pairs: Sequence[Pair]) -> list[np.ndarray]:
    """Each pair's (H, W) disparity, at its own size and in its own pixels."""
    batch, *size = input_size(model)
    how = preprocessing(*size)
    fitted = [Pair(pair.name, how.fitted(pair.left), how.fitted(pair.right)) for pair in pairs]
    fitted += fitted[-1:] * (batch - len(fitted))
    as_bytes = model.inputs[INPUTS[0]].dtype == np.uint8
    inputs = graph_inputs(fitted, as_bytes, Camera.of(model.contract))
    places = (how.placement(*pair.left.shape[:2]) for pair in pairs)
    return [
        resized(result[0, : at.rows, : at.columns].astype(np.float32), *at.photo)
        * np.float32(at.scale[0])
        for at, result in zip(places, finite_results(model, inputs, [OUTPUT])[OUTPUT], strict=False)
    ]
