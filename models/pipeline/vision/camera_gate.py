"""Judges a camera's graph by the model's original preprocessing, followed by the model."""

import dataclasses
from collections.abc import Mapping
from pathlib import Path

import numpy as np

from enginesmith.common.base.arrays import Arrays, Sample
from enginesmith.common.export.camera_model import CameraModel
from enginesmith.common.export.recipe import Recipe
from enginesmith.common.gates.gate import Figure, Finding, judge, record, verdict
from enginesmith.common.gates.metrics import with_limits
from enginesmith.common.runners.choose import runner_for
from enginesmith.common.runners.pytorch import PyTorch

NAMES = "camera", "FP32 ONNX against the original preprocessing and PyTorch"
# The host rounds to whole bytes after the colours, and after each axis of a resize, and the graph
# does not. That is at most half a level each time, and a quarter on average.
_LEVELS = {"camera_worst_levels": 2.5, "camera_mean_levels": 0.5}


def camera_limits(recipe: Recipe) -> dict[str, float]:
    """By name. That rounding is to 8 bits, so the results have the limits of an 8-bit file."""
    own = {f"camera_{metric.name}": metric.limit for metric in recipe.metrics_for_8_bits}
    return _LEVELS | own if recipe.camera else {}


def judge_camera(recipe: Recipe, graph: Path, limits: Mapping[str, float]) -> Finding:
    """The modules are in evaluation mode."""
    module = recipe.module if recipe.reference is None else recipe.reference
    model = next(part for part in module.modules() if isinstance(part, CameraModel))
    limits = {**camera_limits(recipe), **limits}
    named = [dataclasses.replace(m, name=f"camera_{m.name}") for m in recipe.metrics_for_8_bits]
    network = PyTorch(model.model)

    def original(frames: np.ndarray) -> np.ndarray:
        return np.concatenate([model.preprocessing(model.camera.decoded(f)) for f in frames])

    def reference(inputs: Arrays) -> Arrays:
        return network({name: original(frames) for name, frames in inputs.items()})

    # A photo may be too smooth or too grey to show a shift or a swap.
    noise = np.random.default_rng(0).integers(0, 256, (1, *model.camera.shape), np.uint8)
    errors, ours = {}, PyTorch(model.camera_input)
    for sample in (Sample("noise", {"": noise}), *recipe.samples):
        frames = np.concatenate(list(sample.inputs.values()))
        apart = np.abs(ours({"frames": frames})["output"] - original(frames))
        apart *= 255 * np.reshape(model.preprocessing.std, (-1, 1, 1))
        errors[sample.name] = float(apart.max()), float(apart.mean())
    figures = []
    for index, metric in enumerate(_LEVELS):
        value, name = max((both[index], name) for name, both in errors.items())
        figures.append(Figure(metric, value, limits[metric], "of 255", name))
    cases = record(reference, recipe.samples, "Running the original preprocessing")
    found = judge(*NAMES, cases, runner_for(graph), with_limits(named, limits))
    if not found.gate.figures:  # It has no result.
        return found
    return dataclasses.replace(found, gate=verdict(*NAMES, (*figures, *found.gate.figures)))
