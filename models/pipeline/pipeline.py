"""Takes a recipe through every stage, with a gate after each. It knows no model."""

import dataclasses
import json
import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from enginesmith.common.base import ledger
from enginesmith.common.base.errors import InputError, StageError
from enginesmith.common.base.memory import release_memory
from enginesmith.common.delivery.delivery import delivering, stem_of
from enginesmith.common.export.recipe import Recipe
from enginesmith.common.export.sampling import checked, contract_of
from enginesmith.common.gates.budgets import EIGHT_BIT_BUDGET, EXPORT_BUDGET, FP16_BUDGET
from enginesmith.common.gates.coverage import Criteria
from enginesmith.common.gates.gate import SKIPPED
from enginesmith.common.gates.metrics import relative_error, with_known_limits, with_limits
from enginesmith.common.graph.contract import AXES_KEY, Contract
from enginesmith.common.graph.files import files_of
from enginesmith.common.precision.formats import FP16
from enginesmith.common.precision.options import QUANTIZED, Fp16Options
from enginesmith.common.report.report import Report
from enginesmith.common.runners.pytorch import evaluating
from enginesmith.models.pipeline.cuda_gate import judge_on_cuda
from enginesmith.models.pipeline.engine_stage import EngineStage
from enginesmith.models.pipeline.onnx_stage import OnnxStage
from enginesmith.models.pipeline.options import ExportOptions
from enginesmith.models.pipeline.precision_stage import PLAN_ENDING
from enginesmith.models.pipeline.preflight import refuse_early, require_room, weight_bytes
from enginesmith.models.pipeline.quantised_stage import stage_for
from enginesmith.models.pipeline.resume import resuming
from enginesmith.models.pipeline.stage import Stage
from enginesmith.runtime.gates import Examiner
from enginesmith.trt.engine_file import reported_profiles
from enginesmith.trt.profiles import ranges_of, resolve_profiles

_OTHERS = "other_outputs_error"  # The metric of the outputs that the recipe's do not read
_DATA = ".data"  # After the name of a graph whose weights are in a file of their own


@ledger.kept()
def export_recipe(recipe: Recipe, options: ExportOptions) -> Report:
    """Writes the files and the report, or raises and leaves earlier files as they were."""
    opset = recipe.opset if options.opset is None else options.opset
    recipe = dataclasses.replace(checked(recipe, options.engine.axes), opset=opset)
    stem = stem_of(options.output or Path("out", recipe.name, f"{recipe.name}.onnx"))
    judged_by = _contract(recipe, options), *_criteria(recipe, options)
    refuse_early(recipe, options)
    names = [sample.name for sample in recipe.samples]
    report = Report("export", recipe.name, recipe.origin, list(recipe.notes), names)
    report.details.command = options.command
    precision = options.precision if options.narrows else FP16.name
    graphs = ("_fp32.onnx", ".onnx") if options.only_fp16 else (".onnx", f"_{precision}.onnx")
    endings, weights = (*graphs, PLAN_ENDING, ".engine"), weight_bytes(recipe)
    _protect_reused(
        options, stem, dict(zip(("onnx", precision, "", "engine"), endings, strict=True))
    )
    with delivering(stem, [*endings, *recipe.side_files], report) as delivery:
        with resuming(stem, recipe, delivery) as saved, evaluating(recipe.module, recipe.reference):
            for stage in _stages(recipe, options, judged_by, map(delivery.path, endings)):
                name, reuse = stage.name, options.reuse.get(stage.name)
                given = [reuse, options.fp16.plan if name == precision else None]
                if saved and saved.restore(stage, given, (options.skip_check, options.only_fp16)):
                    continue
                release_memory()
                require_room(stem.parent, weights, options.stages[options.stages.index(name) :])
                stage.run(delivery, reuse, SKIPPED * options.skip_check, recipe.pictures)
                if saved:
                    saved.keep()
        if options.narrows and not options.skip_check:
            release_memory()
            examiner = Examiner(delivery.path(graphs[0]), recipe.samples, judged_by[2])
            required = options.engine.require_gpu and options.until == precision
            graph = delivery.path(graphs[1]), precision
            judge_on_cuda(examiner, graph, delivery, required, recipe.pictures)
        _require_limits_used(report, options)
        described = recipe.describe(delivery.path(graphs[0]), stem) if recipe.describe else {}
        for ending, content in {**recipe.side_files, **described}.items():
            delivery.path(ending).write_bytes(content)
        for ending in (graphs[0], graphs[0] + _DATA) if options.only_fp16 else ():
            delivery.path(ending).unlink(missing_ok=True)
        if not options.external_data and any(delivery.folder.glob(f"*{_DATA}")):
            raise StageError("The graph has grown past 2 GB. Leave out --no-external-data.")
    return report


def _protect_reused(options: ExportOptions, stem: Path, endings: dict[str, str]) -> None:
    """A file may be gated where it lies, and may not be replaced by another stage's."""
    for stage, file in options.reuse.items():
        if os.path.realpath(file) != os.path.realpath(f"{stem}{endings[stage]}"):
            ledger.enter_inputs(*([file] if stage == "engine" else files_of(file)))


def _stages(
    recipe: Recipe,
    options: ExportOptions,
    judged_by: tuple[Contract, Criteria, Criteria],
    paths: Iterable[Path],
) -> Iterator[Stage]:
    """One at a time, so that each frees its memory before the next begins."""
    (contract, exact, rounded), (graph, narrow, plan, engine) = judged_by, paths
    samples = recipe.samples
    yield OnnxStage(recipe, graph, contract, exact, not options.skip_check)
    if narrows := options.narrows:
        choices = _with_recipes_choices(options, recipe)
        stage = stage_for(options.precision, (graph, narrow, plan), samples, rounded, choices)
        stage.may_raise_opset = options.opset is None
        yield stage
        del stage
    if "engine" in options.stages:
        files = graph, narrow if narrows else graph, engine
        criteria = rounded if narrows or options.engine.tf32 else exact
        given = options.reuse.get(options.precision if narrows else "onnx")
        yield EngineStage(files, options.engine, samples, criteria, given)


def _with_recipes_choices(run: ExportOptions, recipe: Recipe) -> Fp16Options:
    options, own_share = run.fp16, recipe.min_fp16_share if run.precision == FP16.name else None
    # A saved plan is applied as it stands, and the blocklist has no use for a recipe's regions.
    searches = options.strategy == "measured" and not options.plan
    pins = (*(recipe.keep_fp32 if searches else ()), *options.keep_fp32)
    min_share = own_share if options.min_share is None else options.min_share
    return dataclasses.replace(options, keep_fp32=pins, min_share=min_share)


def _criteria(recipe: Recipe, options: ExportOptions) -> tuple[Criteria, Criteria]:
    """Those of FP32 and of the narrow graph, with the user's limits."""
    exact = [*recipe.onnx_metrics, relative_error(EXPORT_BUDGET, f"onnx_{_OTHERS}")]
    rounded = [*recipe.fp16_metrics, relative_error(FP16_BUDGET, _OTHERS)]
    if options.precision in QUANTIZED:
        rounded = [*recipe.metrics_for_8_bits, relative_error(EIGHT_BIT_BUDGET, _OTHERS)]
    rounds = options.narrows or options.engine.tf32 or options.precision in QUANTIZED
    with_known_limits([*exact, *rounded * rounds], options.limits)
    first, second = (with_limits(metrics, options.limits) for metrics in (exact, rounded))
    return Criteria(first[:-1], first[-1]), Criteria(second[:-1], second[-1])


def _contract(recipe: Recipe, options: ExportOptions) -> Contract:
    """The ranges are the engine's, so that every gate tries all that the engine will take."""
    own = contract_of(recipe)
    if "engine" in options.reuse:
        profiles = reported_profiles(options.reuse["engine"])
        profiles = [p for p in profiles if p.keys() <= own.inputs.keys()]
    else:
        profiles = resolve_profiles(own.inputs, {AXES_KEY: json.dumps(own.axes)}, options.engine)
    return own.with_ranges(ranges_of(own, profiles))


def _require_limits_used(report: Report, options: ExportOptions) -> None:
    judged = {figure.metric for gate in report.gates for figure in gate.figures}
    for name in options.limits if judged else ():
        if name.endswith(_OTHERS) and name not in judged:
            raise InputError(f"--limit {name}: the recipe's own metrics read every output.")
