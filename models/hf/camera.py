"""Puts an image processor's work into the graph. It is measured, as processors vary."""

import dataclasses
import functools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from PIL import Image

from enginesmith.common.base.arrays import Sample
from enginesmith.common.base.errors import InputError
from enginesmith.common.export.camera_model import Tensors, with_camera
from enginesmith.common.export.recipe import Recipe
from enginesmith.common.export.vision import in_batches
from enginesmith.common.gates.metrics import Comparison
from enginesmith.common.inputs.images import whole_bytes
from enginesmith.common.inputs.samples import spooled
from enginesmith.common.vision.preprocessing import Placement, Preprocessing
from enginesmith.models.hf import media, sizes
from enginesmith.models.hf.frames import BOXES, INPUT, fit_for, in_models_terms
from enginesmith.models.hf.inputs import Sources, modalities, require_readable
from enginesmith.models.hf.kind import KIND
from enginesmith.models.hf.processors import Processors
from enginesmith.models.hf.settings import HfSettings
from enginesmith.models.hf.tasks import Task
from enginesmith.models.pipeline.built_in import judged_as

_Process = Callable[[np.ndarray], np.ndarray]  # RGB bytes to the model's input
_LEAST_SHARE = 0.5  # Of the shorter side, that a crop is taken to keep


@dataclass(frozen=True, kw_only=True)
class Measured(Preprocessing):
    """For one size of frame. Calling it runs the processor itself."""

    at: Placement
    process: _Process = field(repr=False)

    def placement(self, height: int, width: int) -> Placement:
        return self.at

    def __call__(self, pixels: np.ndarray) -> np.ndarray:
        return self.process(pixels)


class CameraExport:
    def __init__(
        self, model: Any, task: Task, processors: Processors, settings: HfSettings, sources: Sources
    ) -> None:
        assert settings.camera is not None
        if modalities(model) != ["images"] or task.kind == "next token" or sources.samples:
            raise InputError(
                "--camera is for a model that reads only a photo, and takes no --samples."
            )
        if settings.inputs or settings.dynamic_axes:
            raise InputError("--camera sets the input, so it takes no input specs or dynamic_axes.")
        require_readable(model, sources)
        self._camera, asked = settings.camera, sizes.asked_sizes(settings)
        blank = np.zeros((self._camera.height, self._camera.width, 3), np.uint8)
        height, width = processors.image(blank)[INPUT].shape[-2:]
        size = asked.get("height", int(height)), asked.get("width", int(width))
        self._how = _measured(
            lambda rgb: processors.image(rgb.astype(np.float32), size)[INPUT], blank
        )
        singles = (
            Sample(name, {INPUT: self._camera.framed(whole_bytes(photo), fit_for(task))[0][None]})
            for name, photo in media.photos(sources.images)
        )
        self.frames = in_batches(singles, asked.get("batch_size", 1))

    def samples(self) -> list[Sample]:
        """What the model itself sees of the frames."""

        def seen(frames: np.ndarray) -> np.ndarray:
            return np.concatenate([self._how(self._camera.decoded(frame)) for frame in frames])

        return spooled(Sample(s.name, {INPUT: seen(s.inputs[INPUT])}) for s in self.frames)

    def applied(self, recipe: Recipe) -> Recipe:
        """To the recipe of those samples."""
        assert recipe.kind is not None
        size, draw = [self._how.height, self._how.width], recipe.pictures
        extent = self._how.at.in_photo(np.array([0, 0, *size[::-1]])).tolist()
        recipe = dataclasses.replace(
            recipe,
            samples=self.frames,
            pictures=draw and (lambda c: draw(self._on_the_frame(c))),
            **judged_as(KIND, {**recipe.kind.settings, "frames": {"size": size, "extent": extent}}),
        )
        return with_camera(recipe, self._camera, self._how, functools.partial(_in_frame, extent))

    def _on_the_frame(self, c: Comparison) -> Comparison:
        """As if the whole frame were the model's input."""
        pixels = self._camera.decoded(c.inputs[INPUT][0])
        whole = in_models_terms(c, pixels.shape[:2], (0, 0, *pixels.shape[1::-1]))
        return dataclasses.replace(whole, inputs={INPUT: pixels.transpose(2, 0, 1)[None]})


def _in_frame(extent: Sequence[float], results: Tensors, _at: Placement) -> Tensors:
    """From centres and sizes in 0..1, to corners in pixels."""
    if BOXES not in results:
        return results
    left, top, right, bottom = extent
    centres, halves = results[BOXES][..., :2], results[BOXES][..., 2:] / 2
    corners = torch.cat([centres - halves, centres + halves], dim=2)
    scale, shift = torch.tensor([right - left, bottom - top] * 2), torch.tensor([left, top] * 2)
    return results | {BOXES: corners * scale + shift}


def _measured(process: _Process, blank: np.ndarray) -> Measured:
    """The camera's gate then holds the result against the processor on other frames."""
    height, width = process(blank).shape[2:]
    black, white, red = (
        process(blank + np.array(colour, np.uint8))[0, :, height // 2, width // 2].astype(float)
        for colour in (0, 255, (255, 0, 0))
    )
    if len(black) not in (1, 3) or not (white > black).all():
        raise InputError(
            "The image processor is no resize, crop and normalisation, as --camera needs."
        )
    std = 1 / (white - black)
    colours: Any = "grey" if len(red) == 1 else "bgr" if ((red - black) * std).argmax() else "rgb"
    fits = []
    for axis in (0, 1):
        stripes = np.random.default_rng(0).integers(64, 192, blank.shape[axis], np.uint8)
        frame = blank + stripes.reshape((-1, 1, 1) if axis == 0 else (1, -1, 1))
        line = process(frame)[0, 0].take(np.array((height, width))[1 - axis] // 2, 1 - axis)
        longest = max(height, width) * blank.shape[axis] / min(blank.shape[:2]) / _LEAST_SHARE
        fits.append(dict(_fits(stripes, 255 * (line - black[0]) * std[0], math.ceil(longest))))
    resample = min(fits[0], key=lambda each: fits[0][each][0] + fits[1][each][0])
    (_, rows, top), (_, columns, left) = (axis[resample] for axis in fits)
    at = Placement(left, top, columns, rows, blank.shape[:2])
    normalised: Mapping[str, Any] = {"mean": -black * std, "std": std, "colours": colours}
    return Measured("crop", height, width, resample=resample, **normalised, at=at, process=process)


def _fits(
    stripes: np.ndarray, line: np.ndarray, longest: int
) -> Iterator[tuple[int, tuple[float, int, int]]]:
    """For each filter: the least error, with the resized length and the offset that give it."""
    picture = Image.fromarray(stripes[None].astype(np.float32))
    for resample in Image.Resampling:
        tried = []
        for length in range(len(line), longest + 1):
            resized = np.asarray(picture.resize((length, 1), resample))[0]
            spare = length - len(line)
            for start in (spare // 2, (spare + 1) // 2):
                error = float(np.abs(resized[start : start + len(line)] - line).mean())
                tried.append((error, length, -start))
        yield resample.value, min(tried)
