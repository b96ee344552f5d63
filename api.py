"""The Python API: a module and some samples in, verified files and a report out."""

import math
import os
from collections.abc import Iterable, Mapping, Sequence
from numbers import Real
from pathlib import Path
from typing import Any, cast

from torch import nn

from enginesmith.common.base.errors import InputError
from enginesmith.common.export.module_recipe import SampleLike, recipe_for
from enginesmith.common.export.recipe import Axis
from enginesmith.common.gates.budgets import EIGHT_BIT_BUDGET, FP16_BUDGET
from enginesmith.common.gates.metrics import Metric, relative_error
from enginesmith.common.inputs.images import Photo
from enginesmith.common.report.report import Report
from enginesmith.common.vision.camera import Camera
from enginesmith.common.vision.preprocessing import Preprocessing
from enginesmith.common.vision.tasks import Task
from enginesmith.models.pipeline.options import ExportOptions, PrecisionName, Until
from enginesmith.models.pipeline.pipeline import export_recipe


def export(
    module: nn.Module,
    samples: Iterable[SampleLike | Photo],
    output: str | os.PathLike[str] | None = None,
    *,
    budget: float | None = None,
    until: Until = "engine",
    precision: PrecisionName = "fp16",
    outputs: Sequence[str] = (),
    dynamic_axes: Mapping[str, Mapping[int, Axis | Any] | Sequence[int]] | None = None,
    metrics: Sequence[Metric] = (),
    preprocessing: Preprocessing | None = None,
    task: Task | None = None,
    camera: Camera | None = None,
) -> Report:
    """Exports `module`, which is on the CPU, through every stage up to `until`.

    For more choices, make a `Recipe` and call `export_recipe`.

    Args:
        module: It is run in evaluation mode, and left as it was.
        samples: Real inputs: each a tensor, a tuple of arguments, or a dict of them by name.
            A `DataLoader` of `(x, y)` gives labels too.
        output: `STEM.onnx`, which names every file.
        budget: The largest relative L2 error that the precision may cause in any output. By
            default 0.01 for FP16, and 0.05 for INT8, FP8 and BF16.
        until: The last stage: `onnx`, the precision's own name, or `engine`.
        precision: Of the second graph and of the engine.
        outputs: Names for the outputs.
        dynamic_axes: Input name to axis index to its `Axis`, or to a name as in
            `torch.onnx.export`.
        metrics: Further limits for that precision, such as `accuracy_drop(0.5)`.
        preprocessing: How a photo becomes the input. The samples may then be photos, or folders.
        task: What the outputs mean. Its metrics take the place of the default budget.
        camera: The graph takes its frames, and does the preprocessing.

    Raises:
        InputError: The arguments cannot be used.
        StageError: A stage could not be done.
        GateError: A file missed its limits; its `report` has the figures.
    """
    if budget is not None and not (
        isinstance(cast(object, budget), Real) and 0 <= budget < math.inf
    ):
        raise InputError(f"The budget is a finite number of at least 0, not {budget!r}.")

    def judged(name: str, usual: float) -> list[Metric]:
        if budget is None:
            return [*metrics] if task else [relative_error(usual, name), *metrics]
        return [relative_error(float(budget), name), *metrics]

    recipe = recipe_for(
        module,
        samples,
        outputs=outputs,
        dynamic_axes=dynamic_axes or {},
        fp16_metrics=judged("fp16_error", FP16_BUDGET),
        quantized_metrics=judged("quantized_error", EIGHT_BIT_BUDGET),
        preprocessing=preprocessing,
        task=task,
        camera=camera,
    )
    return export_recipe(recipe, ExportOptions(cast(Path | None, output), until, precision))
