"""Judges a camera's graph by the model's original preprocessing, followed by the model."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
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
from enginesmith.models.pipeline.stage import Stage

_NAMES = "camera", "FP32 ONNX against the original preprocessing and PyTorch"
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


class CameraStage(Stage):
    name, compares = _NAMES
    advice = "Leave out --camera, and preprocess on the host."

    def __init__(self, recipe: Recipe, graph: Path, limits: Mapping[str, float]) -> None:
        """`limits` are the user's."""
        self._recipe, self._graph, self._limits = recipe, graph, limits
        self.settings, self.pictures = limits, recipe.pictures
        module = recipe.module if recipe.reference is None else recipe.reference
        self._model = next(part for part in module.modules() if isinstance(part, CameraModel))
        # One grey level in the input's units, by channel
        self._level = 1 / (255 * np.array(self._model.preprocessing.std, np.float32)[:, None, None])

    def judge(self) -> Finding:
        levels = verdict(*_NAMES, self._input_errors())
        if levels.status == "failed":
            return Finding(levels)
        named = [replace(m, name=f"camera_{m.name}") for m in self._recipe.metrics_for_8_bits]
        metrics, run = with_limits(named, self._limits), Results().keeping(runner_for(self._graph))
        cases = record(self._reference, self._recipe.samples, "Running the original")
        found, wider = judge(*_NAMES, cases, run, metrics), {}
        if missed := {f.metric for f in found.gate.figures if not f.passed} - self._limits.keys():
            wider = self._instability(cases, [m for m in metrics if m.name in missed])
            found = judge(*_NAMES, cases, run, with_limits(metrics, wider))
        own = found.gate.figures
        gate = verdict(*_NAMES, levels.figures + own) if own else found.gate
        remarks = (_UNSTABLE.format(", ".join(wider)),) if wider else ()
        return replace(found, gate=replace(gate, evidence=Evidence(len(cases), remarks=remarks)))

    def _original(self, frames: np.ndarray) -> np.ndarray:
        decoded = map(self._model.camera.decoded, frames)
        return np.concatenate([self._model.preprocessing(rgb) for rgb in decoded])

    def _reference(self, inputs: Arrays, chance: np.random.Generator | None = None) -> Arrays:
        """With `chance`, as if each pixel of the network's input had been rounded otherwise."""
        fed = {name: self._original(frames) for name, frames in inputs.items()}
        if chance:
            for array in fed.values():
                array += chance.uniform(-0.5, 0.5, array.shape) * self._level
        return PyTorch(self._model.model)(fed)

    def _input_errors(self) -> tuple[Figure, ...]:
        # A photo may be too smooth or too grey to show a shift or a swap.
        noise = np.random.default_rng(0).integers(0, 256, (1, *self._model.camera.shape), np.uint8)
        errors, ours = [], PyTorch(self._model.camera_input)
        for sample in (Sample("noise", {"": noise}), *self._recipe.samples):
            frames = np.concatenate(list(sample.inputs.values()))
            apart = abs(ours({"frames": frames})["output"] - self._original(frames)) / self._level
            errors.append([(float(x), sample.name) for x in (apart.max(), apart.mean())])
        worst, limits = map(max, zip(*errors, strict=True)), {**_LEVELS, **self._limits}
        pairs = zip(_LEVELS, worst, strict=True)
        return tuple(Figure(name, x, limits[name], "of 255", at) for name, (x, at) in pairs)

    def _instability(self, cases: Sequence[Case], metrics: Sequence[Metric]) -> dict[str, float]:
        """The higher limits that the model's own answer to half a level explains."""
        limits: dict[str, float] = {}
        for seed in range(_ROUNDINGS):
            other = partial(self._reference, chance=np.random.default_rng(seed))
            found = judge(self.name, "the model's own stability", cases, other, metrics)
            for figure in found.gate.figures:
                if limits.get(figure.metric, figure.limit) < _AS_UNSTABLE * figure.value < math.inf:
                    limits[figure.metric] = _AS_UNSTABLE * figure.value
        return limits
