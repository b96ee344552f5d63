"""Verified ONNX, FP16 ONNX and TensorRT files from PyTorch models.

The names in `__all__` are the public API; docs/python.md describes them. They are imported on
first use, so that the command line starts without PyTorch.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from enginesmith.api import export as export
    from enginesmith.common.arrays import Sample as Sample
    from enginesmith.common.errors import EnginesmithError as EnginesmithError
    from enginesmith.common.errors import GateError as GateError
    from enginesmith.common.errors import InputError as InputError
    from enginesmith.common.errors import StageError as StageError
    from enginesmith.common.metrics import Comparison as Comparison
    from enginesmith.common.metrics import Metric as Metric
    from enginesmith.common.metrics import relative_error as relative_error
    from enginesmith.common.precision.options import Fp16Options as Fp16Options
    from enginesmith.common.recipe import Axis as Axis
    from enginesmith.common.recipe import Recipe as Recipe
    from enginesmith.common.report import Report as Report
    from enginesmith.models.module_recipe import recipe_for as recipe_for
    from enginesmith.models.options import ExportOptions as ExportOptions
    from enginesmith.models.pipeline import export_recipe as export_recipe
    from enginesmith.trt.options import EngineOptions as EngineOptions

_HOMES = {
    "api": ("export",),
    "common.arrays": ("Sample",),
    "common.errors": ("EnginesmithError", "GateError", "InputError", "StageError"),
    "common.metrics": ("Comparison", "Metric", "relative_error"),
    "common.precision.options": ("Fp16Options",),
    "common.recipe": ("Axis", "Recipe"),
    "common.report": ("Report",),
    "models.module_recipe": ("recipe_for",),
    "models.options": ("ExportOptions",),
    "models.pipeline": ("export_recipe",),
    "trt.options": ("EngineOptions",),
}
__all__ = [name for names in _HOMES.values() for name in names]


def __getattr__(name: str) -> Any:
    for home, names in _HOMES.items():
        if name in names:
            return getattr(importlib.import_module(f"{__name__}.{home}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
