"""Takes a recipe through every stage, with a gate after each. It knows no model."""

import dataclasses
import json
import shutil
from pathlib import Path

from enginesmith.common import progress
from enginesmith.common.delivery import Delivery, delivering, stem_of
from enginesmith.common.errors import InputError
from enginesmith.common.gate import SKIPPED, Gate, judge, record
from enginesmith.common.graph.files import input_specs, load_model, save_model
from enginesmith.common.graph.prepare import prepare
from enginesmith.common.graph.validate import checker_rejection
from enginesmith.common.metrics import with_limits
from enginesmith.common.onnx_export import export_graph, require_opset
from enginesmith.common.precision import verdict
from enginesmith.common.precision.plan import read_plan_file
from enginesmith.common.precision.stage import PLAN_ENDING, make_fp16
from enginesmith.common.recipe import Recipe
from enginesmith.common.report import Report
from enginesmith.common.runners.interpreter import Interpreter
from enginesmith.common.runners.onnx_runtime import OnnxRuntime
from enginesmith.common.runners.pytorch import PyTorch, evaluating
from enginesmith.models.options import ExportOptions
from enginesmith.models.sampling import at_other_sizes, checked_samples, input_specs_of
from enginesmith.trt import parity
from enginesmith.trt.build import backend_for, build_engine, memory_gate
from enginesmith.trt.engine_file import read_engine_file, reported_profiles
from enginesmith.trt.profiles import AXES_KEY, resolve_profiles

_ENDINGS = {"onnx": ".onnx", "fp16": "_fp16.onnx", "engine": ".engine"}
_ONNX_GATE = ("onnx", "FP32 ONNX against PyTorch")


def export_recipe(recipe: Recipe, options: ExportOptions) -> Report:
    """Writes the files and the report, or raises and leaves earlier files as they were."""
    recipe = _settled(recipe, options)
    stem = stem_of(options.output or Path("out", recipe.name, f"{recipe.name}.onnx"))
    _refuse_early(recipe, options)
    names = [sample.name for sample in recipe.samples]
    report = Report("export", recipe.name, recipe.origin, list(recipe.notes), names)
    endings = [*_ENDINGS.values(), PLAN_ENDING, *recipe.side_files]
    with delivering(stem, endings, report) as delivery:
        for ending, content in recipe.side_files.items():
            delivery.path(ending).write_bytes(content)
        with evaluating(recipe.module):
            _onnx_stage(recipe, options, delivery)
        if "fp16" in options.stages:
            _fp16_stage(recipe, options, delivery)
        if "engine" in options.stages:
            _engine_stage(recipe, options, delivery)
        if recipe.describe:
            for ending, content in recipe.describe(delivery.path(".onnx"), stem).items():
                delivery.path(ending).write_bytes(content)
    return report


def _settled(recipe: Recipe, options: ExportOptions) -> Recipe:
    """The recipe with the user's limits, and with its axes' ranges as metadata."""
    metrics = [*recipe.onnx_metrics, *(recipe.fp16_metrics if "fp16" in options.stages else ())]
    if unknown := options.limits.keys() - {metric.name for metric in metrics}:
        known = ", ".join(f"{metric.name}={metric.limit:g}" for metric in metrics)
        raise InputError(f"--limit {min(unknown)}: this run has no such metric. It has {known}.")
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


def _refuse_early(recipe: Recipe, options: ExportOptions) -> None:
    """What would otherwise be found only after minutes of work."""
    require_opset(recipe.opset)
    if options.fp16.plan:
        read_plan_file(options.fp16.plan)
    if "engine" in options.stages and "engine" not in options.reuse:
        backend_for(options.engine)
        resolve_profiles(input_specs_of(recipe), recipe.metadata, options.engine)


def _onnx_stage(recipe: Recipe, options: ExportOptions, delivery: Delivery) -> None:
    path = delivery.path(".onnx")
    samples = (
        recipe.samples[:1] if options.skip_check else [*recipe.samples, *at_other_sizes(recipe)]
    )
    cases = record(PyTorch(recipe.module, recipe.outputs), samples, "Running PyTorch")
    if "onnx" in options.reuse:
        _copy_graph(options.reuse["onnx"], path, recipe)
    else:
        with progress.task("Exporting to ONNX"):
            save_model(export_graph(recipe, list(cases[0].expected)), path)
    if problem := checker_rejection(path):
        delivery.require(Gate(*_ONNX_GATE, "failed", reason=problem))
    if options.skip_check:
        delivery.require(Gate(*_ONNX_GATE, "not run", reason=SKIPPED))
        return
    gate = judge(*_ONNX_GATE, cases, OnnxRuntime(path), recipe.onnx_metrics)
    delivery.require(gate, "The graph does not compute what the module does on that sample.")


def _fp16_stage(recipe: Recipe, options: ExportOptions, delivery: Delivery) -> None:
    model, target = load_model(delivery.path(".onnx")), delivery.path(_ENDINGS["fp16"])
    min_share = recipe.min_fp16_share if options.fp16.min_share is None else options.fp16.min_share
    if "fp16" in options.reuse:
        _copy_graph(options.reuse["fp16"], target, recipe)
        cases = record(Interpreter(prepare(model)), recipe.samples, "Running the FP32 graph")
        gate, delivery.report.precision = verdict.judge_fp16(
            model, target, cases, recipe.fp16_metrics, min_share
        )
        delivery.require(gate)
        return
    # A saved plan is applied as it stands, and the blocklist has no use for a recipe's regions.
    searches = options.fp16.strategy == "measured" and not options.fp16.plan
    pins = (*(recipe.keep_fp32 if searches else ()), *options.fp16.keep_fp32)
    chosen = dataclasses.replace(options.fp16, keep_fp32=pins, min_share=min_share)
    make_fp16(
        model, target, recipe.samples, recipe.fp16_metrics, chosen, delivery, options.skip_check
    )


def _engine_stage(recipe: Recipe, options: ExportOptions, delivery: Delivery) -> None:
    graph, engine = delivery.path(_ENDINGS[options.stages[-2]]), delivery.path(".engine")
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
            delivery.path(".onnx"),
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
