"""Takes a recipe through every stage, with a gate after each. It knows no model."""

import dataclasses
import functools
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from enginesmith.common.base import ledger
from enginesmith.common.base.errors import InputError, StageError
from enginesmith.common.base.memory import release_memory
from enginesmith.common.delivery.delivery import Delivery, delivering, stem_of
from enginesmith.common.export.recipe import Recipe
from enginesmith.common.export.recipe_set import Chain, RecipeSet
from enginesmith.common.export.vision import settled
from enginesmith.common.gates.gate import SKIPPED
from enginesmith.common.gates.metrics import Metric, relative_error, with_known_limits, with_limits
from enginesmith.common.precision.options import QUANTIZED, Fp16Options
from enginesmith.common.report.report import Report
from enginesmith.common.runners.pytorch import evaluating
from enginesmith.models.pipeline import sharing
from enginesmith.models.pipeline.chain_stage import ChainStage
from enginesmith.models.pipeline.graph_run import OTHERS, GraphRun, QuantisedError
from enginesmith.models.pipeline.options import ExportOptions, Until
from enginesmith.models.pipeline.preflight import refuse_early, require_room, weight_bytes
from enginesmith.models.pipeline.resume import resuming
from enginesmith.models.pipeline.stage import Stage
from enginesmith.models.pipeline.storing import require_matches, store_vectors
from enginesmith.models.pipeline.vision import stages as vision
from enginesmith.runtime.load import open_model
from enginesmith.runtime.opening import open_engine
from enginesmith.runtime.verification.vectors import ENDINGS
from enginesmith.trt.engine_file import as_profiles

_DATA = ".data"  # After the name of a graph whose weights are in a file of their own


@ledger.kept()
def export_recipe(recipe: Recipe | RecipeSet, options: ExportOptions) -> Report:
    """Writes the files and the report, or raises and leaves earlier files as they were."""
    whole, quantised = RecipeSet.of(recipe), set[str]()
    while True:
        try:
            return _export(whole, options, quantised)
        except QuantisedError as found:  # Only its graph shows that, and it changes the stages.
            whole, options = (whole, options) if quantised else _as_trained(whole, options)
            quantised.add(found.graph)


def _export(whole: RecipeSet, options: ExportOptions, quantised: set[str]) -> Report:
    graphs = {name: _settled(one, options) for name, one in whole.graphs.items()}
    stem = stem_of(options.output or Path("out", whole.name, f"{whole.name}.onnx"))
    shares = sharing.options_for(graphs, options)
    runs = [GraphRun(name, graphs[name], own, name in quantised) for name, own in shares.items()]
    chained = (m for stage in options.stages for m in _chain_metrics(whole.chain, stage, options))
    known = {m.name: m for m in (*(m for run in runs for m in run.metrics), *chained)}
    for one in graphs.values():
        known |= {
            n: relative_error(limit, n) for n, limit in vision.limit_names(one, options).items()
        }
    with_known_limits(list(known.values()), options.limits)
    side_files = dict(whole.side_files)
    for run in runs:
        refuse_early(run.recipe, run.options)
        run.protect_reused(stem)
        side_files |= {run.ending(own): content for own, content in run.recipe.side_files.items()}
    endings = [*(ending for run in runs for ending in run.endings.values()), *ENDINGS.values()]
    require_matches(options.vectors, [s.name for recipe in graphs.values() for s in recipe.samples])
    modules = (module for one in graphs.values() for module in (one.module, one.reference))
    weights = sum(map(weight_bytes, graphs.values()))
    with delivering(stem, [*endings, *side_files], _report(whole, graphs, options)) as delivery:
        for run in runs:
            run.declare(delivery)
        with resuming(stem, list(graphs.values()), delivery) as saved, evaluating(*modules):
            for name, own, stage in _stages(runs, whole.chain, options, delivery):
                reuse, plan = own.given(name) if own else (None, None)
                choices = options.skip_check, options.only_fp16
                if saved and saved.restore(stage, (reuse, plan), choices):
                    continue
                release_memory()
                if own is runs[0]:
                    left = options.stages[options.stages.index(name) :]
                    require_room(stem.parent, weights, left)
                draw = own.recipe.pictures if own else None
                stage.run(delivery, reuse, SKIPPED if options.skip_check else "", draw)
                if own:
                    own.note_results(stage)
                if saved:
                    saved.keep()
        if options.narrows and not options.skip_check:
            _judge_on_cuda(runs, whole.chain, delivery)
        _require_limits_used(delivery.report, options)
        if not options.skip_check:
            _store_vectors(runs, whole.chain, delivery)
        for ending, content in side_files.items():
            delivery.write(ending, content)
        for run in runs:
            _finish(run, stem, delivery)
        if not options.external_data and any(delivery.folder.glob(f"*{_DATA}")):
            raise StageError("The graph has grown past 2 GB. Leave out --no-external-data.")
    return delivery.report


def _settled(recipe: Recipe, options: ExportOptions) -> Recipe:
    opset = recipe.opset if options.opset is None else options.opset
    return dataclasses.replace(settled(recipe, options.engine.axes), opset=opset)


def _as_trained(whole: RecipeSet, options: ExportOptions) -> tuple[RecipeSet, ExportOptions]:
    """The first graph of a module with fake quantisation is its 8-bit one, and its last."""
    if options.only_fp16 or options.precision in ("fp8", "bf16") or options.fp16 != Fp16Options():
        raise InputError(
            "The module's fake quantisation already sets its formats. Leave out --precision, -q "
            "and the flags that steer a plan."
        )
    note = "The graph has the trained scales as Q/DQ nodes, so no second graph is made."
    until: Until = "engine" if options.until == "engine" else "onnx"
    options = dataclasses.replace(options, precision="fp32", until=until)
    return dataclasses.replace(whole, notes=[*whole.notes, note]), options


def _report(whole: RecipeSet, graphs: Mapping[str, Recipe], options: ExportOptions) -> Report:
    report = Report("export", whole.name, whole.origin, list(whole.notes), title=whole.title)
    report.details.command = options.command
    report.kind = next((recipe.kind.name for recipe in graphs.values() if recipe.kind), "")
    for name, recipe in graphs.items():
        samples = [sample.name for sample in recipe.samples]
        report.samples += [sample for sample in samples if not name or sample not in report.samples]
        if name:
            report.graphs[name] = Report("export", name, "", list(recipe.notes), samples)
        else:
            report.notes += recipe.notes
    return report


def _stages(
    runs: Sequence[GraphRun], chain: Chain | None, options: ExportOptions, delivery: Delivery
) -> Iterator[tuple[str, GraphRun | None, Stage]]:
    """One at a time, so that each frees its memory before the next begins."""
    sources = {run.name: delivery.path(run.endings["onnx"]) for run in runs}
    for name in options.stages:
        for run in runs:
            if name == options.precision:
                own = sharing.patterns_for(run.name, sources, run.options.fp16)
                run.options = dataclasses.replace(run.options, fp16=own)
            yield name, run, run.stage(name, delivery)
            graphs = dict(
                zip(("fp32", "narrow"), map(delivery.path, run.endings.values()), strict=False)
            )
            for stage in vision.stages_after(name, run.recipe, options, graphs):
                stage.graph = run.name
                yield name, None, stage
        if chain:
            yield name, None, _chain_stage(name, chain, runs, delivery)


def _chain_stage(name: str, chain: Chain, runs: Sequence[GraphRun], delivery: Delivery) -> Stage:
    """`name` is a stage's, or `cuda`."""
    options, openers = runs[0].options, {}
    narrow = f"{options.precision.upper()} ONNX"
    files = {"onnx": "FP32 ONNX", "cuda": f"{narrow} on the GPU", "engine": "the engines"}
    for run in runs:
        path = delivery.path(run.endings[options.precision if name == "cuda" else name])
        device, report = "cuda" if name == "cuda" else "cpu", delivery.report_of(run.name)
        openers[run.name] = functools.partial(open_model, path, device)
        if name == "engine":
            profiles = as_profiles(report.engine.profiles if report.engine else ())
            how = options.engine.backend, report.narrow_contract(), profiles
            openers[run.name] = functools.partial(open_engine, path, *how)
    gates = (gate for part in delivery.report.parts.values() for gate in part.gates)
    unable = next((g.reason for g in gates if (g.name, g.status) == (name, "not run")), "")
    described = files.get(name, f"{narrow} (emulated rounding)")
    metrics = _chain_metrics(chain, name, options)
    stage = ChainStage(chain, (name, described), openers, metrics, unable)
    if name != "onnx":
        stage.advice = "Each graph is within its own limits. Lower those, so that more stays wide."
    plans = (part.precision for part in delivery.report.parts.values())
    if name == options.precision and all(plan and plan.strategy == "measured" for plan in plans):
        stage.plan_again = functools.partial(_plan_again, runs, delivery)
    return stage


def _plan_again(runs: Sequence[GraphRun], delivery: Delivery, factor: float) -> None:
    for run in runs:
        run.plan_again(delivery, factor)


def _chain_metrics(chain: Chain | None, stage: str, options: ExportOptions) -> Sequence[Metric]:
    if chain is None:
        return ()
    metrics = chain.quantized_metrics if options.precision in QUANTIZED else chain.fp16_metrics
    is_exact = stage == "onnx" or not (options.narrows or options.engine.tf32)
    return with_limits(chain.onnx_metrics if is_exact else metrics, options.limits)


def _judge_on_cuda(runs: Sequence[GraphRun], chain: Chain | None, delivery: Delivery) -> None:
    for run in runs:
        release_memory()
        run.judge_on_cuda(delivery)
    parts = delivery.report.parts.values()
    if chain and all(any(gate.name == "cuda" for gate in part.gates) for part in parts):
        _chain_stage("cuda", chain, runs, delivery).run(delivery)


def _store_vectors(runs: Sequence[GraphRun], chain: Chain | None, delivery: Delivery) -> None:
    options, judged = runs[0].options, None
    if chain:
        rounded = chain.quantized_metrics if options.precision in QUANTIZED else chain.fp16_metrics
        exact, narrow = (with_limits(m, options.limits) for m in (chain.onnx_metrics, rounded))
        judged = chain, exact, narrow
    release_memory()
    graphs = {run.name: (run.subject(delivery), run.recipe.samples) for run in runs}
    store_vectors(delivery, graphs, options.vectors, judged)


def _finish(run: GraphRun, stem: Path, delivery: Delivery) -> None:
    graph = run.endings["onnx"]
    run.enter_passes(delivery)
    if instructions := run.recipe.instructions:
        last = run.endings[run.options.precision] if run.options.narrows else graph
        delivery.report.instructions += instructions(delivery.path(last).name)
    if describe := run.recipe.describe:
        own_stem = stem.with_name(stem.name + run.ending(""))
        for ending, content in describe(delivery.path(graph), own_stem).items():
            delivery.write(run.ending(ending), content)
    for ending in (graph, graph + _DATA) if run.options.only_fp16 else ():
        delivery.path(ending).unlink(missing_ok=True)


def _require_limits_used(report: Report, options: ExportOptions) -> None:
    judged = {figure.metric for gate in report.gates for figure in gate.figures}
    for name in options.limits if judged else ():
        if name.endswith(OTHERS) and name not in judged:
            raise InputError(f"--limit {name}: the recipe's own metrics read every output.")
