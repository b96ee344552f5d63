"""Puts a camera's preprocessing before a recipe's module, and its pixels into the results."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence

import torch
from torch import Tensor, nn

from enginesmith.common.export.recipe import Recipe
from enginesmith.common.runners.pytorch import with_names
from enginesmith.common.runners.torch_wrapper import Wrapper
from enginesmith.common.vision.camera import Camera
from enginesmith.common.vision.frame_input import FrameInput
from enginesmith.common.vision.preprocessing import Placement, Preprocessing
from enginesmith.common.vision.tasks import Detection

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
    recipe: Recipe, camera: Camera, preprocessing: Preprocessing, in_frame: InFrame | None = None
) -> Recipe:
    """The recipe's samples are frames already."""
    at = preprocessing.placement(camera.height, camera.width)

    def wrapped(module: nn.Module) -> CameraModel:
        network = _Network(module, recipe.outputs, lambda x: in_frame(x, at) if in_frame else x)
        return CameraModel(network, camera, preprocessing)

    return dataclasses.replace(
        recipe,
        module=wrapped(recipe.module),
        reference=None if recipe.reference is None else wrapped(recipe.reference),
        camera=camera,
        identity=recipe.identity and f"{recipe.identity} {camera} {preprocessing}",
    )


def detections_in_frame(task: Detection, results: Mapping[str, Tensor], at: Placement) -> Tensors:
    """Boxes and keypoints. A list's spare rows stay 0."""
    points, values = task.keypoint_shape or (0, 2)
    scale, shift = at.scale.tolist(), at.shift.tolist()
    if not task.packing:
        values = results["keypoints"].shape[3] if "keypoints" in task.unpacked(results) else 2
    point = (*scale, 1)[:values], (*shift, 0)[:values]
    if task.packing:
        rows, is_list = results["output0"], task.packing == "list"
        rows = rows if is_list else rows.transpose(1, 2)
        between = rows.shape[2] - 4 - points * values
        scales = [*scale * 2, *[1] * between, *point[0] * points]
        shifts = [*shift, *(shift if is_list else (0, 0)), *[0] * between, *point[1] * points]
        if is_list:
            return {**results, "output0": _moved(rows, scales, shifts, rows[..., 4:5] > 0)}
        gain, bias = (torch.tensor(x, dtype=torch.float32)[:, None] for x in (scales, shifts))
        return {**results, "output0": results["output0"] * gain + bias}
    used = results["scores"][..., None] > 0 if "labels" in results else None
    moved = {"boxes": _moved(results["boxes"], scale * 2, shift * 2, used)}
    if "keypoints" in results:
        moved["keypoints"] = _moved(
            results["keypoints"], *point, None if used is None else used[..., None]
        )
    return {**results, **moved}


def _moved(
    x: Tensor, scales: Sequence[float], shifts: Sequence[float], used: Tensor | None
) -> Tensor:
    gain, bias = (torch.tensor(each, dtype=torch.float32) for each in (scales, shifts))
    return x * gain + (bias if used is None else bias * used)
