"""Completes a recipe that states its preprocessing: its samples, its metrics, and any camera."""

import dataclasses
import functools
import inspect
import json
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np

from enginesmith.common.base import progress
from enginesmith.common.base.arrays import Sample, spaced
from enginesmith.common.base.errors import InputError
from enginesmith.common.export.camera_model import CameraModel, results_in_frame, with_camera
from enginesmith.common.export.recipe import BuiltIn, Recipe
from enginesmith.common.export.sampling import checked, full_batches
from enginesmith.common.gates.metrics import Metric
from enginesmith.common.graph.contract import Range
from enginesmith.common.inputs.images import Photo, as_rgb, image_files, whole_bytes
from enginesmith.common.inputs.samples import spooled
from enginesmith.common.runners.pytorch import PyTorch, evaluating
from enginesmith.common.runners.torch_wrapper import unwrapped
from enginesmith.common.vision.card import ENDING, Card
from enginesmith.common.vision.metrics import SHOWN_SCORE
from enginesmith.common.vision.nms import Nms
from enginesmith.common.vision.tasks import Detection, Segmentation

KIND = "vision"
_METRICS = {"onnx_metrics": "fp32", "fp16_metrics": "fp16", "quantized_metrics": "quantized"}


def settled(recipe: Recipe, ranges: Mapping[str, Range]) -> Recipe:
    """Any recipe, as `checked` leaves it. An `Nms` stays in FP32, where its overlaps are exact."""
    modules = unwrapped(recipe.module).named_modules()
    suppressing = {name: part for name, part in modules if isinstance(part, Nms)}
    pins = [name or "*" for name in suppressing]
    recipe = dataclasses.replace(recipe, keep_fp32=(*recipe.keep_fp32, *pins))
    if isinstance(recipe.module, CameraModel):
        return checked(recipe, ranges)
    if recipe.preprocessing is None:
        for name in ("task", "images", "camera", "data"):
            if getattr(recipe, name):
                raise InputError(
                    f"To use its {name}, the recipe {recipe.name!r} has to say how a photo becomes "
                    "its input. Give it preprocessing=enginesmith.Preprocessing(...)."
                )
        return checked(recipe, ranges)
    task = recipe.task
    if isinstance(task, Detection) and suppressing:
        task = dataclasses.replace(task, suppression=next(iter(suppressing.values())).settings)
    card = Card(recipe.preprocessing, task, recipe.camera)
    recipe = checked(dataclasses.replace(recipe, samples=_samples(recipe, card)), ranges)
    if card.camera:
        in_frame = functools.partial(results_in_frame, task)
        recipe = with_camera(recipe, card.camera, card.preprocessing, in_frame)
    card, notes = _as_the_samples_show(card, recipe)
    own = {field: _own_metrics(recipe, field) for field in _METRICS}
    merged = {
        field: list({m.name: m for m in (*card.metrics(strictness), *own[field])}.values())
        for field, strictness in _METRICS.items()
    }
    name = recipe.kind.name if recipe.kind else KIND
    return dataclasses.replace(
        recipe,
        **merged,  # type: ignore[arg-type]
        kind=None if any(own.values()) else BuiltIn(name, card.stored()),
        notes=[*recipe.notes, *notes],
        side_files={**recipe.side_files, ENDING: json.dumps(card.stored(), indent=2).encode()},
        pictures=recipe.pictures or card.pictures,
    )


def in_batches(singles: Iterable[Sample], size: int) -> list[Sample]:
    """Batches of one become batches of `size`. They wait on the disk, not in memory."""

    def joined(rows: Sequence[Sample]) -> Sample:
        inputs = {
            name: np.concatenate([row.inputs[name] for row in rows]) for name in rows[0].inputs
        }
        return Sample(rows[0].name, inputs)

    return spooled(map(joined, full_batches(singles, size)))


def _named_photos(photos: Sequence[Photo], most: int) -> Iterator[tuple[str, np.ndarray]]:
    """RGB bytes. A folder stands for the images below it, and of too many some are picked."""
    found: list[Photo] = []
    for photo in photos:
        is_path = isinstance(photo, str | os.PathLike)
        found += image_files([Path(photo)], recursive=True) if is_path else [photo]  # type: ignore[arg-type]
    if len(found) > most:
        progress.note(f"Of {len(found)} photos, {most} are samples. --max-images takes more.")
    for index, photo in enumerate(spaced(found, most)):
        name = photo.name if isinstance(photo, Path) else f"photo {index}"
        yield name, whole_bytes(as_rgb(photo))


def _samples(recipe: Recipe, card: Card) -> Sequence[Sample]:
    """The recipe's own give the input's name and the batch, where photos take their place."""
    first = recipe.samples[0].inputs if recipe.samples else {}
    names = list(first) or list(inspect.signature(unwrapped(recipe.module).forward).parameters)[:1]
    if len(names) != 1:
        raise InputError(f"A recipe with a preprocessing has one input, not {', '.join(names)}.")
    if card.camera and any(axes.keys() - {0} for axes in recipe.dynamic_axes.values()):
        raise InputError("A camera's frames have one size, so only the batch can be dynamic.")
    if not recipe.images:
        if card.camera or not first:
            raise InputError(f"The recipe {recipe.name!r} needs photos. Give --images DIR.")
        shape = card.preprocessing.channels, card.preprocessing.height, card.preprocessing.width
        if (found := tuple(first[names[0]].shape[1:])) != shape and not recipe.dynamic_axes:
            raise InputError(f"The preprocessing makes {shape}, and the samples are {found}.")
        return recipe.samples
    photos = _named_photos(recipe.images, recipe.max_images)
    fed = (Sample(name, {names[0]: card.fed(rgb)[0]}) for name, rgb in photos)
    return in_batches(fed, len(first[names[0]]) if first else 1)


def _as_the_samples_show(card: Card, recipe: Recipe) -> tuple[Card, list[str]]:
    """A gate that sees no object would judge no box."""
    task, run, best = card.task, PyTorch(recipe.module, recipe.outputs), 0.0
    with evaluating(recipe.module):
        for sample in recipe.samples if task else ():
            outputs = run({name: np.asarray(x) for name, x in sample.inputs.items()})
            if isinstance(task, Segmentation) and not task.labels:
                labels = tuple(map(str, range(max(task.chances(outputs).shape[1], 2))))
                return dataclasses.replace(card, task=Segmentation(labels)), []
            if not isinstance(task, Detection):
                return card, []
            card = dataclasses.replace(card, parts=tuple(parts := task.unpacked(outputs)))
            if (best := max(best, float(parts["scores"].max()))) >= SHOWN_SCORE:
                return card, []
    if task and not best > 0:
        raise InputError(
            "The model finds nothing in any sample, so its boxes cannot be verified. Give photos "
            "that show its objects, or a lower --conf."
        )
    note = f"No sample shows an object, so boxes that score {best:.2g} are judged as objects."
    return (dataclasses.replace(card, sure=best), [note]) if task else (card, [])


def _own_metrics(recipe: Recipe, field: str) -> Sequence[Metric]:
    given = tuple(getattr(recipe, field))
    if field == "quantized_metrics" and not given:
        return _own_metrics(recipe, "fp16_metrics")
    return () if given == getattr(Recipe, field) else given
