"""Refuses at once what would otherwise be found after minutes of work."""

import shutil
from pathlib import Path

from enginesmith.common.base.errors import InputError, StageError
from enginesmith.common.export.recipe import Recipe
from enginesmith.common.export.tracing.opsets import require_opset
from enginesmith.common.graph import files
from enginesmith.common.precision.formats import FORMATS
from enginesmith.common.precision.plan import read_plan_file
from enginesmith.common.quantisation.writing import OPSET
from enginesmith.models.pipeline.options import ExportOptions
from enginesmith.trt.build import backend_for
from enginesmith.trt.capability import require_gpus_with

# A smaller model is done in about a minute, and may hold weights that its graph leaves out.
_LARGE = 10**9


def refuse_early(recipe: Recipe, options: ExportOptions) -> None:
    require_opset(recipe.opset)
    if options.fp16.plan:
        read_plan_file(options.fp16.plan, options.precision)
    if "engine" in options.stages and "engine" not in options.reuse:
        require_gpus_with(
            {FORMATS[options.precision].dtype}, backend_for(options.engine), options.engine
        )
    if options.precision in ("int8", "fp8") and (options.opset or OPSET) < OPSET:
        raise InputError(f"--precision {options.precision} needs --opset {OPSET} or newer.")
    weights = weight_bytes(recipe)
    kind, size = ("FP16", weights // 2) if options.only_fp16 else ("FP32", weights)
    if not options.external_data and size > files.LARGEST_SINGLE_FILE:
        fits = weights // 2 <= files.LARGEST_SINGLE_FILE
        raise InputError(
            f"The {kind} graph has {size / 1e9:.1f} GB of weights, and one ONNX file holds at most "
            "2 GB. Leave out --no-external-data"
            + (", or add -q fp16 for the FP16 graph alone, which fits." if fits else ".")
        )


def require_room(folder: Path, weights: int, stages: tuple[str, ...]) -> None:
    """For the files of `stages`, given the bytes of the FP32 weights."""
    needed = sum(weights if stage == "onnx" else weights // 2 for stage in stages)
    if weights > _LARGE and (free := shutil.disk_usage(folder).free) < needed:
        raise StageError(
            f"There is no space left on the disk of {folder}: {needed / 1e9:.1f} GB are needed, "
            f"and {free / 1e9:.1f} GB are free. Earlier results there are unchanged."
        )


def weight_bytes(recipe: Recipe) -> int:
    return sum(weight.nbytes for weight in (*recipe.module.parameters(), *recipe.module.buffers()))
