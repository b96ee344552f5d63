"""Takes a recipe through every stage, with a gate after each. It knows no model."""

import dataclasses
import json
from collections.abc import Iterator
from pathlib import Path

from enginesmith.common.base.errors import StageError
from enginesmith.common.base.memory import release_memory
from enginesmith.common.delivery.delivery import delivering, stem_of
from enginesmith.common.export.recipe import Recipe
from enginesmith.common.export.sampling import checked_samples
from enginesmith.common.gates.gate import SKIPPED
from enginesmith.common.gates.metrics import with_known_limits, with_limits
from enginesmith.common.precision.formats import FP16
from enginesmith.common.precision.options import Fp16Options
from enginesmith.common.report.report import Report
from enginesmith.models.pipeline.engine_stage import EngineStage
from enginesmith.models.pipeline.onnx_stage import OnnxStage
from enginesmith.models.pipeline.options import ExportOptions
from enginesmith.models.pipeline.precision_stage import PLAN_ENDING, PrecisionStage
from enginesmith.models.pipeline.preflight import refuse_early, require_room, weight_bytes
from enginesmith.models.pipeline.resume import resuming
from enginesmith.models.pipeline.stage import Stage
from enginesmith.trt.profiles import AXES_KEY

_DATA = ".data"  # After the name of a graph whose weights are in a file of their own


def export_recipe(recipe: Recipe, options: ExportOptions) -> Report:
    """Writes the files and the report, or raises and leaves earlier files as they were."""
    recipe = _settled(recipe, options)
    stem = stem_of(options.output or Path("out", recipe.name, f"{recipe.name}.onnx"))
    refuse_early(recipe, options)
    names = [sample.name for sample in recipe.samples]
    report = Report("export", recipe.name, recipe.origin, list(recipe.notes), names)
    report.details.command = options.command
    graphs = ("_fp32.onnx", ".onnx") if options.only_fp16 else (".onnx", "_fp16.onnx")
    endings, weights = (*graphs, PLAN_ENDING, ".engine"), weight_bytes(recipe)
    with delivering(stem, [*endings, *recipe.side_files], report) as delivery:
        with resuming(stem, recipe, delivery) as saved:
            for stage in _stages(recipe, options, *map(delivery.path, endings)):
                name, reuse = stage.name, options.reuse.get(stage.name)
                given = [reuse, options.fp16.plan if name == "fp16" else None]
                if saved and saved.restore(stage, given, (options.skip_check, options.only_fp16)):
                    continue
                release_memory()
                require_room(stem.parent, weights, options.stages[options.stages.index(name) :])
                stage.run(delivery, reuse, SKIPPED * options.skip_check, recipe.pictures)
                if saved:
                    saved.keep()
        described = recipe.describe(delivery.path(graphs[0]), stem) if recipe.describe else {}
        for ending, content in {**recipe.side_files, **described}.items():
            delivery.path(ending).write_bytes(content)
        for ending in (graphs[0], graphs[0] + _DATA) if options.only_fp16 else ():
            delivery.path(ending).unlink(missing_ok=True)
        if not options.external_data and any(delivery.folder.glob(f"*{_DATA}")):
            raise StageError("The graph has grown past 2 GB. Leave out --no-external-data.")
    return report


def _stages(
    recipe: Recipe, options: ExportOptions, graph: Path, narrow: Path, plan: Path, engine: Path
) -> Iterator[Stage]:
    """One at a time, so that each frees its memory before the next begins."""
    samples, metrics, fp16 = recipe.samples, recipe.fp16_metrics, options.precision == "fp16"
    yield OnnxStage(recipe, graph, is_judged=not options.skip_check)
    if "fp16" in options.stages:
        choices = _with_recipes_choices(options.fp16, recipe)
        yield PrecisionStage(FP16, (graph, narrow, plan), samples, metrics, choices)
    if "engine" in options.stages:
        metrics = metrics if fp16 or options.engine.tf32 else recipe.onnx_metrics
        files = graph, narrow if fp16 else graph, engine
        yield EngineStage(files, options.engine, samples, metrics)


def _with_recipes_choices(options: Fp16Options, recipe: Recipe) -> Fp16Options:
    # A saved plan is applied as it stands, and the blocklist has no use for a recipe's regions.
    searches = options.strategy == "measured" and not options.plan
    pins = (*(recipe.keep_fp32 if searches else ()), *options.keep_fp32)
    min_share = recipe.min_fp16_share if options.min_share is None else options.min_share
    return dataclasses.replace(options, keep_fp32=pins, min_share=min_share)


def _settled(recipe: Recipe, options: ExportOptions) -> Recipe:
    """The recipe with the user's limits, and with its axes' ranges as metadata."""
    metrics = [*recipe.onnx_metrics, *(recipe.fp16_metrics if "fp16" in options.stages else ())]
    with_known_limits(metrics, options.limits)
    axes = {
        a.name: (a.smallest, a.best, a.largest)
        for d in recipe.dynamic_axes.values()
        for a in d.values()
    }
    return dataclasses.replace(
        recipe,
        samples=checked_samples(recipe),
        onnx_metrics=with_limits(recipe.onnx_metrics, options.limits),
        fp16_metrics=with_limits(recipe.fp16_metrics, options.limits),
        opset=recipe.opset if options.opset is None else options.opset,
        metadata={**recipe.metadata, **({AXES_KEY: json.dumps(axes)} if axes else {})},
    )
