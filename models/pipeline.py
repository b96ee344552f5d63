"""Takes a recipe through every stage, with a gate after each. It knows no model."""

import dataclasses
import json
import shutil
from functools import partial
from pathlib import Path

from torch import nn

from enginesmith.common import progress
from enginesmith.common.delivery import Delivery, delivering, stem_of
from enginesmith.common.errors import InputError, StageError
from enginesmith.common.gate import SKIPPED, Gate, Worst, judge, record
from enginesmith.common.graph.files import input_specs, load_model, save_model
from enginesmith.common.graph.prepare import prepare
from enginesmith.common.graph.validate import checker_rejection
from enginesmith.common.memory import release_memory
from enginesmith.common.metrics import with_known_limits, with_limits
from enginesmith.common.onnx_export import export_graph
from enginesmith.common.precision import verdict
from enginesmith.common.precision.stage import PLAN_ENDING, make_fp16
from enginesmith.common.recipe import Recipe
from enginesmith.common.report import FileRecord, Report
from enginesmith.common.runners.interpreter import Interpreter
from enginesmith.common.runners.onnx_runtime import OnnxRuntime
from enginesmith.common.runners.pytorch import PyTorch, evaluating
from enginesmith.models.options import STAGES, ExportOptions
from enginesmith.models.preflight import refuse_early, require_room, weight_bytes
from enginesmith.models.resume import resuming
from enginesmith.models.sampling import at_other_sizes, checked_samples, input_specs_of
from enginesmith.trt import parity
from enginesmith.trt.build import build_engine, memory_gate
from enginesmith.trt.engine_file import read_engine_file, reported_profiles
from enginesmith.trt.profiles import AXES_KEY, resolve_profiles

_ONNX_GATE = ("onnx", "FP32 ONNX against PyTorch")
_DATA = ".data"  # After the name of a graph whose weights are in a file of their own


def export_recipe(recipe: Recipe, options: ExportOptions) -> Report:
    """Writes the files and the report, or raises and leaves earlier files as they were."""
    recipe = _settled(recipe, options)
    stem = stem_of(options.output or Path("out", recipe.name, f"{recipe.name}.onnx"))
    refuse_early(recipe, options)
    names = [sample.name for sample in recipe.samples]
    report = Report("export", recipe.name, recipe.origin, list(recipe.notes), names)
    report.exhibits.command = options.command
    endings = _endings(options)
    with delivering(stem, [*endings.values(), PLAN_ENDING, *recipe.side_files], report) as delivery:
        weights = weight_bytes(recipe)

        def work(stage: str) -> None:
            require_room(stem.parent, weights, options.stages[options.stages.index(stage) :])
            stages = {"onnx": _onnx_stage, "fp16": _fp16_stage, "engine": _engine_stage}
            stages[stage](recipe, options, delivery)

        with resuming(stem, recipe, delivery) as run:
            for stage in options.stages:
                run(stage, _deciding(stage, recipe, options), partial(work, stage))
        for ending, content in recipe.side_files.items():
            delivery.path(ending).write_bytes(content)
        if recipe.describe:
            for ending, content in recipe.describe(delivery.path(endings["onnx"]), stem).items():
                delivery.path(ending).write_bytes(content)
        for ending in (endings["onnx"], endings["onnx"] + _DATA) if options.only_fp16 else ():
            delivery.path(ending).unlink(missing_ok=True)
        if not options.external_data and any(delivery.folder.glob(f"*{_DATA}")):
            raise StageError("The graph has grown past 2 GB. Leave out --no-external-data.")
    return report


def _endings(options: ExportOptions) -> dict[str, str]:
    graphs = ("_fp32.onnx", ".onnx") if options.only_fp16 else (".onnx", "_fp16.onnx")
    return dict(zip(STAGES, (*graphs, ".engine"), strict=True))


def _deciding(stage: str, recipe: Recipe, options: ExportOptions) -> object:
    """The choices that a stage's result depends on, beyond those of the stages before it."""
    metrics = recipe.onnx_metrics if stage == "onnx" else recipe.fp16_metrics
    own = (recipe.opset, recipe.exporter, recipe.optimize, recipe.metadata, recipe.outputs)
    planning = (options.fp16, recipe.keep_fp32, recipe.min_fp16_share)
    choices = {"onnx": own, "fp16": planning, "engine": options.engine}[stage]
    given = options.reuse.get(stage), options.fp16.plan if stage == "fp16" else None
    return (
        [(metric.name, metric.limit) for metric in metrics],
        (options.skip_check, options.only_fp16, choices),
        [FileRecord.of(path) for path in given if path and path.is_file()],
    )


def _reference(recipe: Recipe) -> nn.Module:
    return recipe.module if recipe.reference is None else recipe.reference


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


def _onnx_stage(recipe: Recipe, options: ExportOptions, delivery: Delivery) -> None:
    path, reference = delivery.path(_endings(options)["onnx"]), _reference(recipe)
    with evaluating(recipe.module), evaluating(reference):
        outputs, cases = recipe.outputs, []
        if not options.skip_check or not outputs:
            others = [] if options.skip_check else [*recipe.samples[1:], *at_other_sizes(recipe)]
            samples = [recipe.samples[0], *others]
            cases = record(PyTorch(reference, recipe.outputs), samples, "Running PyTorch")
            outputs = list(cases[0].expected)
        if "onnx" in options.reuse:
            _copy_graph(options.reuse["onnx"], path, recipe)
        else:
            with progress.task("Exporting to ONNX"):
                save_model(export_graph(recipe, outputs), path)
    for weight in recipe.module.parameters() if recipe.disposable else ():
        weight.data = weight.new_empty(0)  # In place, since the exporter keeps references.
    release_memory()
    if problem := checker_rejection(path):
        delivery.require(Gate(*_ONNX_GATE, "failed", reason=problem))
    if options.skip_check:
        delivery.require(Gate(*_ONNX_GATE, "not run", reason=SKIPPED))
        return
    worst = Worst()
    gate = judge(*_ONNX_GATE, cases, OnnxRuntime(path), recipe.onnx_metrics, worst)
    delivery.report.exhibits.illustrate(gate.compares, worst, recipe.pictures)
    delivery.require(gate, "The graph does not compute what the module does on that sample.")


def _fp16_stage(recipe: Recipe, options: ExportOptions, delivery: Delivery) -> None:
    source, target, _ = map(delivery.path, _endings(options).values())
    release_memory()
    model = load_model(source)
    min_share = recipe.min_fp16_share if options.fp16.min_share is None else options.fp16.min_share
    if "fp16" in options.reuse:
        _copy_graph(options.reuse["fp16"], target, recipe)
        cases = record(Interpreter(prepare(model)), recipe.samples, "Running the FP32 graph")
        found = verdict.judge_fp16(model, target, cases, recipe.fp16_metrics, min_share)
        found.enter(delivery.report, recipe.pictures)
        delivery.require(found.gate)
        return
    # A saved plan is applied as it stands, and the blocklist has no use for a recipe's regions.
    searches = options.fp16.strategy == "measured" and not options.fp16.plan
    pins = (*(recipe.keep_fp32 if searches else ()), *options.fp16.keep_fp32)
    chosen = dataclasses.replace(options.fp16, keep_fp32=pins, min_share=min_share)
    make_fp16(
        model,
        target,
        recipe.samples,
        recipe.fp16_metrics,
        chosen,
        delivery,
        options.skip_check,
        recipe.pictures,
    )


def _engine_stage(recipe: Recipe, options: ExportOptions, delivery: Delivery) -> None:
    release_memory()  # The builder is another process, which needs the memory.
    paths = {stage: delivery.path(ending) for stage, ending in _endings(options).items()}
    graph, engine = paths[options.stages[-2]], paths["engine"]
    if "engine" in options.reuse:
        shutil.copyfile(read_engine_file(options.reuse["engine"]).path, engine)
        profiles = reported_profiles(options.reuse["engine"])
    else:
        facts = delivery.report.engine = build_engine(graph, engine, options.engine)
        profiles = resolve_profiles(input_specs_of(recipe), recipe.metadata, options.engine)
        if options.engine.max_memory is not None:
            delivery.require(memory_gate(facts, options.engine.max_memory))
    if reason := SKIPPED if options.skip_check else parity.why_not_here(engine, options.engine):
        needed = options.engine.require_gpu
        delivery.require(
            Gate(parity.NAME, parity.COMPARES, "failed" if needed else "not run", (), reason)
        )
        return
    exact = options.precision == "fp32" and not options.engine.tf32
    metrics = recipe.onnx_metrics if exact else recipe.fp16_metrics
    fp16 = graph if options.precision == "fp16" else None
    delivery.require(
        parity.engine_gate(
            paths["onnx"],
            engine,
            recipe.samples,
            metrics,
            options.engine.backend,
            profiles,
            fp16,
        )
    )


def _copy_graph(source: Path, target: Path, recipe: Recipe) -> None:
    model = load_model(source)
    found, wanted = input_specs(model), input_specs_of(recipe)
    if found != wanted:
        has, needs = (", ".join(f"{n} {s}" for n, s in specs.items()) for specs in (found, wanted))
        raise InputError(f"{source} takes {has}, and this model takes {needs}.")
    save_model(model, target)
