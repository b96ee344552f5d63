"""The gates that an export of a vision model adds. They make no file."""

import json
import uuid
from collections.abc import Iterator, Mapping
from pathlib import Path

from enginesmith.common.base.errors import InputError
from enginesmith.common.evaluation.accuracy import Accuracy, Data
from enginesmith.common.evaluation.tasks import predictor_accuracy
from enginesmith.common.export.recipe import Recipe
from enginesmith.common.gates.gate import Finding, Gate
from enginesmith.common.report.report import Report
from enginesmith.common.vision.card import ENDING, Card
from enginesmith.models.pipeline.options import ExportOptions
from enginesmith.models.pipeline.stage import Stage
from enginesmith.models.pipeline.vision import accuracy, camera_gate
from enginesmith.models.pipeline.vision.kind import predictor
from enginesmith.runtime.load import open_model
from enginesmith.runtime.model import Model


def limit_names(recipe: Recipe, options: ExportOptions) -> dict[str, float]:
    """Those that `--limit` may name for these gates."""
    losses = _losses(options)
    if losses and not (recipe.data and options.narrows):
        raise InputError(f"--limit {min(losses)} needs --data, and a second graph to compare.")
    return camera_gate.camera_limits(recipe) | losses


def stages_after(
    name: str, recipe: Recipe, options: ExportOptions, graphs: Mapping[str, Path]
) -> Iterator[Stage]:
    """`name` is a stage's, and `graphs` are the run's by role."""
    if name == "onnx" and recipe.camera:
        yield camera_gate.CameraStage(recipe, graphs["fp32"], options.limits)
    if name == options.precision and (losses := _losses(options)):
        yield _AccuracyStage(recipe, graphs, losses)


def _losses(options: ExportOptions) -> dict[str, float]:
    return {name: limit for name, limit in options.limits.items() if name in accuracy.LIMITS}


class _AccuracyStage(Stage):
    name, compares = accuracy.NAMES
    advice = "Lower the other limits, so that more of the graph stays wide."

    def __init__(
        self, recipe: Recipe, graphs: Mapping[str, Path], limits: Mapping[str, float]
    ) -> None:
        self._recipe, self._graphs, self._limits = recipe, graphs, limits
        self._rows: list[accuracy.Row] = []
        self.settings = uuid.uuid4().hex  # The labels may have changed, so it is never resumed.

    def judge(self) -> Finding:
        assert self._recipe.data is not None
        card = Card.from_stored(json.loads(self._recipe.side_files[ENDING]), Path(ENDING))

        def measure(model: Model, data: Data) -> Accuracy:
            return predictor_accuracy(predictor(model, card), data)

        models = ((role, open_model(path)) for role, path in self._graphs.items())
        files = accuracy.measured(models, self._recipe.data, measure)
        self._rows, gate = accuracy.judged(files, self._limits)
        assert gate is not None
        return Finding(gate)

    def enter(self, report: Report, gate: Gate) -> Gate:
        report.tables["accuracy"] = self._rows
        return gate
