"""Verified ONNX, FP16 ONNX and TensorRT files from PyTorch models.

The names in `__all__` are the public API; docs/python.md describes them. They are imported on
first use, so that the command line starts without PyTorch.
"""

import importlib
import os
import sys
from typing import TYPE_CHECKING, Any

# ONNX Runtime sends usage events to its makers unless it is told not to. It reads the variable
# when it is imported, and after that only the function stops them.
if os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1") == "1" and "onnxruntime" in sys.modules:
    sys.modules["onnxruntime"].disable_telemetry_events()

if TYPE_CHECKING:
    from enginesmith.api import export as export
    from enginesmith.common.base.arrays import Sample as Sample
    from enginesmith.common.base.errors import EnginesmithError as EnginesmithError
    from enginesmith.common.base.errors import InputError as InputError
    from enginesmith.common.base.errors import StageError as StageError
    from enginesmith.common.export.module_recipe import recipe_for as recipe_for
    from enginesmith.common.export.recipe import Axis as Axis
    from enginesmith.common.export.recipe import Recipe as Recipe
    from enginesmith.common.export.recipe_set import Chain as Chain
    from enginesmith.common.export.recipe_set import RecipeSet as RecipeSet
    from enginesmith.common.gates.accuracy import accuracy_drop as accuracy_drop
    from enginesmith.common.gates.metrics import Comparison as Comparison
    from enginesmith.common.gates.metrics import Metric as Metric
    from enginesmith.common.gates.metrics import relative_error as relative_error
    from enginesmith.common.precision.options import Fp16Options as Fp16Options
    from enginesmith.common.report.failure import GateError as GateError
    from enginesmith.common.report.report import Report as Report
    from enginesmith.common.vision.camera import Camera as Camera
    from enginesmith.common.vision.metrics import box_metrics as box_metrics
    from enginesmith.common.vision.metrics import mask_metrics as mask_metrics
    from enginesmith.common.vision.nms import Nms as Nms
    from enginesmith.common.vision.preprocessing import Preprocessing as Preprocessing
    from enginesmith.common.vision.tasks import Classification as Classification
    from enginesmith.common.vision.tasks import Detection as Detection
    from enginesmith.common.vision.tasks import Segmentation as Segmentation
    from enginesmith.models.load import load as load
    from enginesmith.models.pipeline.options import ExportOptions as ExportOptions
    from enginesmith.models.pipeline.pipeline import export_recipe as export_recipe
    from enginesmith.runtime.gpu.dlpack import GpuTensor as GpuTensor
    from enginesmith.runtime.model import Model as Model
    from enginesmith.trt.options import EngineOptions as EngineOptions

_HOMES = {
    "api": ("export",),
    "common.base.arrays": ("Sample",),
    "common.base.errors": ("EnginesmithError", "InputError", "StageError"),
    "common.report.failure": ("GateError",),
    "common.gates.accuracy": ("accuracy_drop",),
    "common.gates.metrics": ("Comparison", "Metric", "relative_error"),
    "common.precision.options": ("Fp16Options",),
    "common.export.recipe": ("Axis", "Recipe"),
    "common.export.recipe_set": ("Chain", "RecipeSet"),
    "common.report.report": ("Report",),
    "common.export.module_recipe": ("recipe_for",),
    "common.vision.camera": ("Camera",),
    "common.vision.metrics": ("box_metrics", "mask_metrics"),
    "common.vision.nms": ("Nms",),
    "common.vision.preprocessing": ("Preprocessing",),
    "common.vision.tasks": ("Classification", "Detection", "Segmentation"),
    "models.pipeline.options": ("ExportOptions",),
    "models.pipeline.pipeline": ("export_recipe",),
    "runtime.gpu.dlpack": ("GpuTensor",),
    "models.load": ("load",),
    "runtime.model": ("Model",),
    "trt.options": ("EngineOptions",),
}
__all__ = [name for names in _HOMES.values() for name in names]


def __getattr__(name: str) -> Any:
    for home, names in _HOMES.items():
        if name in names:
            with importlib.import_module(
                f"{__name__}.common.base.extras"
            ).naming_missing_libraries():
                return getattr(importlib.import_module(f"{__name__}.{home}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
