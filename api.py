"""The Python API: a module and some samples in, verified files and a report out."""

import math
import os
from collections.abc import Iterable, Mapping, Sequence
from numbers import Real
from pathlib import Path
from typing import Any, Literal, cast

from torch import nn

from enginesmith.common.base.errors import InputError
from enginesmith.common.export.module_recipe import SampleLike, recipe_for
from enginesmith.common.export.recipe import Axis
from enginesmith.common.gates.budgets import FP16_BUDGET
from enginesmith.common.gates.metrics import relative_error
from enginesmith.common.report.report import Report
from enginesmith.models.pipeline.options import ExportOptions
from enginesmith.models.pipeline.pipeline import export_recipe


def export(
    module: nn.Module,
    samples: Iterable[SampleLike],
    output: str | os.PathLike[str] | None = None,
    *,
    budget: float = FP16_BUDGET,
    until: Literal["onnx", "fp16", "engine"] = "engine",
    precision: Literal["fp16", "fp32"] = "fp16",
    outputs: Sequence[str] = (),
    dynamic_axes: Mapping[str, Mapping[int, Axis | Any] | Sequence[int]] | None = None,
) -> Report:
    """Exports `module`, which is on the CPU, through every stage up to `until`.

    For more choices, make a `Recipe` and call `export_recipe`.

    Args:
        module: It is run in evaluation mode, and left as it was.
        samples: Real inputs: each a tensor, a tuple of arguments, or a dict of them by name.
        output: `STEM.onnx`, which names every file.
        budget: The largest relative L2 error that FP16 may cause in any output.
        until: The last stage.
        precision: Of the engine.
        outputs: Names for the outputs.
        dynamic_axes: Input name to axis index to its `Axis`, or to a name as in
            `torch.onnx.export`.

    Raises:
        InputError: The arguments cannot be used.
        StageError: A stage could not be done.
        GateError: A file missed its limits; its `report` has the figures.
    """
    if not (isinstance(cast(object, budget), Real) and 0 <= budget < math.inf):
        raise InputError(f"The budget is a finite number of at least 0, not {budget!r}.")
    recipe = recipe_for(
        module,
        samples,
        outputs=outputs,
        dynamic_axes=dynamic_axes or {},
        fp16_metrics=[relative_error(budget, "fp16_error")],
    )
    return export_recipe(recipe, ExportOptions(cast(Path | None, output), until, precision))
