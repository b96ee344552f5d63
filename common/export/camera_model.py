"""Puts a camera's preprocessing before a recipe's module, and its pixels into the results."""

import dataclasses
from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import Tensor, nn

from enginesmith.common.export.recipe import Recipe
from enginesmith.common.runners.pytorch import with_names
from enginesmith.common.runners.torch_wrapper import Wrapper
from enginesmith.common.vision.camera import Camera
from enginesmith.common.vision.frame_input import FrameInput
from enginesmith.common.vision.preprocessing import Placement, Preprocessing
from enginesmith.common.vision.tasks import Detection, Task

Tensors = dict[str, Tensor]
InFrame = Callable[[Tensors, Placement], Tensors]  # From the input's pixels to the frame's


class CameraModel(Wrapper):
    """Every input is a batch of frames. `model` takes the network's own inputs."""

    def __init__(self, network: nn.Module, camera: Camera, preprocessing: Preprocessing) -> None:
        super().__init__(network)
        self.camera, self.preprocessing = camera, preprocessing
        self.camera_input = FrameInput(camera, preprocessing)

    def forward(self, **frames: Tensor) -> Tensors:
        return self.model(**{name: self.camera_input(each) for name, each in frames.items()})


class _Network(Wrapper):
    def __init__(self, model: nn.Module, outputs: Sequence[str], finish: Callable) -> None:
        super().__init__(model)
        self._outputs, self._finish = outputs, finish

    def forward(self, **inputs: Tensor) -> Tensors:
        return self._finish(with_names(self.model(**inputs), self._outputs))


def with_camera(
    recipe: Recipe, camera: Camera, preprocessing: Preprocessing, in_frame: InFrame
) -> Recipe:
    """The recipe's samples are frames already."""
    at = preprocessing.placement(camera.height, camera.width)

    def wrapped(module: nn.Module) -> CameraModel:
        network = _Network(module, recipe.outputs, lambda x: in_frame(x, at))
        return CameraModel(network, camera, preprocessing)

    return dataclasses.replace(
        recipe,
        module=wrapped(recipe.module),
        reference=None if recipe.reference is None else wrapped(recipe.reference),
        camera=camera,
        identity=recipe.identity and f"{recipe.identity} {camera} {preprocessing}",
    )


def results_in_frame(task: Task | None, results: Tensors, at: Placement) -> Tensors:
    """A detector's boxes and keypoints. A list's spare rows stay 0."""
    if not isinstance(task, Detection):
        return results
    (x, y), (left, top) = at.scale.tolist(), at.shift.tolist()
    along_x, along_y, unmoved = (x, left), (y, top), (1, 0)
    box, point = [along_x, along_y] * 2, [along_x, along_y, unmoved]
    if not task.packing:
        parts = task.unpacked(results)
        used = parts["scores"][..., None] > 0 if "labels" in parts else None
        moved = {"boxes": _moved(results["boxes"], box, used)}
        if (points := results.get("keypoints")) is not None:
            used = None if used is None else used[..., None]
            moved["keypoints"] = _moved(points, point[: points.shape[3]], used)
        return results | moved
    rows, (count, values) = results["output0"], task.keypoint_shape or (0, 2)
    between = [unmoved] * (rows.shape[2 if task.packing == "list" else 1] - 4 - count * values)
    after = between + point[:values] * count
    if task.packing == "list":
        return results | {"output0": _moved(rows, box + after, rows[..., 4:5] > 0)}
    centre_and_size = [along_x, along_y, (x, 0), (y, 0)]
    return results | {"output0": _moved(rows, [[each] for each in centre_and_size + after], None)}


def _moved(x: Tensor, steps: Sequence[object], used: Tensor | None) -> Tensor:
    """`steps` are pairs of a scale and a shift, laid out as the last axes of `x` are."""
    gain, bias = map(torch.tensor, np.moveaxis(np.array(steps, np.float32), -1, 0))
    return x * gain + (bias if used is None else bias * used)
