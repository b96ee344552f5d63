"""From two photos of any size to disparity and depth."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from enginesmith.common.base.errors import InputError
from enginesmith.common.inputs.images import Photo, as_rgb, resized
from enginesmith.models.pipeline.artifact import finite_results, image_shape
from enginesmith.models.stereo import geometry
from enginesmith.models.stereo.calibration import Intrinsics, camera_for
from enginesmith.models.stereo.conventions import INPUTS, OUTPUT
from enginesmith.models.stereo.pairs import Pair, graph_inputs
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
        """`disparity` (H, W) in the photos' own pixels.

        With a calibration file, or a 3x3 matrix and the baseline in metres, also `depth` (H, W) and
        the cloud's `points` (N, 3), in metres, with their `colours`.
        """
        pair = Pair("", as_rgb(left), as_rgb(right))
        if pair.left.shape != pair.right.shape:
            sizes = " and ".join(
                "{1}x{0}".format(*image.shape) for image in (pair.left, pair.right)
            )
            raise InputError(f"The images of a pair must be the same size, and they are {sizes}.")
        camera = camera_for(pair.left, intrinsics, baseline)
        (disparity,) = disparities(self.model, [pair])
        results = {OUTPUT: disparity}
        if camera:
            results["depth"] = geometry.depth_of(disparity, camera)
            results["points"], results["colours"] = geometry.cloud_of(disparity, pair.left, camera)
        return results


def disparities(model: Model, pairs: Sequence[Pair]) -> list[np.ndarray]:
    """Each pair's (H, W) disparity, at its own size and in its own pixels.

    A pair that fits the graph is padded, which keeps its detail and its disparity range. A larger
    one is shrunk to fit first.
    """
    batch, _, height, width = image_shape(model, INPUTS, "stereo")
    fitted, sizes = [], []
    for pair in pairs:
        rows, columns = pair.left.shape[:2]
        scale = min(height / rows, width / columns, 1)
        size = max(round(rows * scale), 1), max(round(columns * scale), 1)
        small, margins = pair.resized(*size), ((0, height - size[0]), (0, width - size[1]), (0, 0))
        fitted.append(
            Pair(pair.name, *(np.pad(i, margins, "edge") for i in (small.left, small.right)))
        )
        sizes.append(size)
    fitted += fitted[-1:] * (batch - len(fitted))
    as_bytes = model.inputs[INPUTS[0]].dtype == np.uint8
    results = finite_results(model, graph_inputs(fitted, as_bytes), [OUTPUT])
    return [
        resized(result[0, :rows, :columns].astype(np.float32), *pair.left.shape[:2])
        * np.float32(pair.left.shape[1] / columns)
        for pair, (rows, columns), result in zip(pairs, sizes, results[OUTPUT], strict=False)
    ]
