"""Judges a camera's graph by the model's original preprocessing, followed by the model."""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path

import numpy as np

from enginesmith.common.base.arrays import Arrays, Sample
from enginesmith.common.export.camera_model import CameraModel
from enginesmith.common.export.recipe import Recipe
from enginesmith.common.gates.evidence import Evidence
from enginesmith.common.gates.gate import Case, Figure, Finding, judge, record, verdict
from enginesmith.common.gates.metrics import Metric, with_limits
from enginesmith.common.gates.results import Results
from enginesmith.common.runners.choose import runner_for
from enginesmith.common.runners.pytorch import PyTorch

NAMES = "camera", "FP32 ONNX against the original preprocessing and PyTorch"
# The host rounds to whole bytes after the colours, and after each axis of a resize, and the graph
# does not. That is at most half a level each time, and a quarter on average.
_LEVELS = {"camera_worst_levels": 2.5, "camera_mean_levels": 0.5}
_ROUNDINGS, _AS_UNSTABLE = 4, 2  # The graph's is one more draw, which may be the largest.
_UNSTABLE = (
    "Half a grey level of noise moves the model's own results about this much, so the limits of "
    "{} are twice what that noise does. The graph's input is within its limits."
)


def camera_limits(recipe: Recipe) -> dict[str, float]:
    """By name. That rounding is to 8 bits, so the results have the limits of an 8-bit file."""
    own = {f"camera_{metric.name}": metric.limit for metric in recipe.metrics_for_8_bits}
    return _LEVELS | own if recipe.camera else {}


def judge_camera(recipe: Recipe, graph: Path, limits: Mapping[str, float]) -> Finding:
    """The modules are in evaluation mode. `limits` are the user's."""
    module = recipe.module if recipe.reference is None else recipe.reference
    model = next(part for part in module.modules() if isinstance(part, CameraModel))
    levels = verdict(*NAMES, _input_errors(model, recipe.samples, {**_LEVELS, **limits}))
    if levels.status == "failed":
        return Finding(levels)
    named = [dataclasses.replace(m, name=f"camera_{m.name}") for m in recipe.metrics_for_8_bits]
    metrics, run, remarks = with_limits(named, limits), Results().keeping(runner_for(graph)), []
    cases = record(partial(_reference, model, None), recipe.samples, "Running the original")
    found = judge(*NAMES, cases, run, metrics)
    if missed := {f.metric for f in found.gate.figures if not f.passed} - limits.keys():
        wider = _instability(model, cases, [m for m in metrics if m.name in missed])
        found = judge(*NAMES, cases, run, with_limits(metrics, wider))
        remarks = [_UNSTABLE.format(", ".join(wider))] if wider else []
    own = found.gate.figures
    gate = verdict(*NAMES, levels.figures + own) if own else found.gate
    evidence = Evidence(len(cases), remarks=tuple(remarks))
    return dataclasses.replace(found, gate=dataclasses.replace(gate, evidence=evidence))


def _original(model: CameraModel, frames: np.ndarray) -> np.ndarray:
    return np.concatenate([model.preprocessing(model.camera.decoded(frame)) for frame in frames])


def _one_level(model: CameraModel) -> np.ndarray:
    """In the input's units, by channel."""
    return 1 / (255 * np.array(model.preprocessing.std, np.float32).reshape(-1, 1, 1))


def _reference(model: CameraModel, chance: np.random.Generator | None, inputs: Arrays) -> Arrays:
    """With `chance`, as if each pixel of the network's input had been rounded otherwise."""
    fed = {name: _original(model, frames) for name, frames in inputs.items()}
    for array in fed.values() if chance else ():
        array += chance.uniform(-0.5, 0.5, array.shape) * _one_level(model)  # type: ignore[union-attr]
    return PyTorch(model.model)(fed)


def _input_errors(
    model: CameraModel, samples: Sequence[Sample], limits: Mapping[str, float]
) -> tuple[Figure, ...]:
    # A photo may be too smooth or too grey to show a shift or a swap.
    noise = np.random.default_rng(0).integers(0, 256, (1, *model.camera.shape), np.uint8)
    errors, ours = {}, PyTorch(model.camera_input)
    for sample in (Sample("noise", {"": noise}), *samples):
        frames = np.concatenate(list(sample.inputs.values()))
        found = ours({"frames": frames})["output"]
        apart = np.abs(found - _original(model, frames)) / _one_level(model)
        errors[sample.name] = dict(zip(_LEVELS, (apart.max(), apart.mean()), strict=True))
    worst = {metric: max(errors, key=lambda name: errors[name][metric]) for metric in _LEVELS}
    return tuple(
        Figure(m, float(errors[at][m]), limits[m], "of 255", at) for m, at in worst.items()
    )


def _instability(
    model: CameraModel, cases: Sequence[Case], metrics: Sequence[Metric]
) -> dict[str, float]:
    """The limits that the model's own answer to half a level explains, where they are higher."""
    limits: dict[str, float] = {}
    for seed in range(_ROUNDINGS):
        other = partial(_reference, model, np.random.default_rng(seed))
        found = judge(NAMES[0], "the model's own stability", cases, other, metrics)
        for figure in found.gate.figures:
            if limits.get(figure.metric, figure.limit) < _AS_UNSTABLE * figure.value < math.inf:
                limits[figure.metric] = _AS_UNSTABLE * figure.value
    return limits
