"""Takes a recipe through every stage, with a gate after each. It knows no model."""

import dataclasses
from collections.abc import Iterator, Mapping
from pathlib import Path

from enginesmith.common.base import ledger
from enginesmith.common.base.errors import InputError, StageError
from enginesmith.common.base.memory import release_memory
from enginesmith.common.delivery.delivery import Delivery, stem_of
from enginesmith.common.export.recipe import Recipe
from enginesmith.common.export.recipe_set import RecipeSet
from enginesmith.common.export.vision import settled
from enginesmith.common.gates.gate import SKIPPED
from enginesmith.common.gates.metrics import relative_error, with_known_limits
from enginesmith.common.graph.files import load_model
from enginesmith.common.precision.options import Fp16Options
from enginesmith.common.report.report import Report
from enginesmith.common.runners.choose import is_quantised
from enginesmith.common.runners.pytorch import evaluating
from enginesmith.models.pipeline import sharing
from enginesmith.models.pipeline.chain_stage import ChainStage, chain_metrics, limited_metrics
from enginesmith.models.pipeline.driver import Pipeline
from enginesmith.models.pipeline.graph_run import OTHERS, GraphRun
from enginesmith.models.pipeline.joint_stage import JointStage
from enginesmith.models.pipeline.options import STAGES, ExportOptions, Until
from enginesmith.models.pipeline.preflight import refuse_early, require_room, weight_bytes
from enginesmith.models.pipeline.stage import Stage
from enginesmith.models.pipeline.storing import require_matches, store_vectors
from enginesmith.models.pipeline.vision import stages as vision
from enginesmith.runtime.verification.vectors import ENDINGS


@ledger.kept()
def export_recipe(recipe: Recipe | RecipeSet, options: ExportOptions) -> Report:
    """Writes the files and the report, or raises and leaves earlier files as they were."""
    pipeline = _RecipePipeline(RecipeSet.of(recipe), options)
    with evaluating(
        *(module for one in pipeline.recipes for module in (one.module, one.reference))
    ):
        return pipeline.run()


class _RecipePipeline(Pipeline):
    def __init__(self, whole: RecipeSet, options: ExportOptions) -> None:
        """Refuses what it can before any work is done."""
        graphs = {name: _settled(one, options) for name, one in whole.graphs.items()}
        self._chain, self._options, self.recipes = whole.chain, options, list(graphs.values())
        self.stem = stem_of(options.output or Path("out", whole.name, f"{whole.name}.onnx"))
        shares = sharing.options_for(graphs, options)
        self._runs = runs = [GraphRun(name, graphs[name], own) for name, own in shares.items()]
        self._require_known_limits()
        self._side_files = dict(whole.side_files)
        for run in runs:
            refuse_early(run.recipe, run.options)
            run.protect_reused(self.stem)
            self._side_files |= {run.ending(e): text for e, text in run.recipe.side_files.items()}
        require_matches(options.vectors, [s.name for one in self.recipes for s in one.samples])
        endings = (ending for run in runs for ending in run.endings.values())
        self.endings = [*endings, *ENDINGS.values(), *self._side_files]
        self.report = _report(whole, graphs, options)

    def stages(self, delivery: Delivery) -> Iterator[Stage]:
        for run in self._runs:
            for role, ending in run.endings.items():
                delivery.declare(ending, role, run.name)
        weights = sum(map(weight_bytes, self.recipes))
        for name in STAGES:
            if name not in (stages := self._options.stages):
                continue
            # A resumed run has some of the files already.
            left = (s for s in stages if not self._runs[-1].file_of(s, delivery).exists())
            require_room(self.stem.parent, weights, tuple(left))
            for stage in self._stages_of(name, delivery):
                stage.skip = SKIPPED if self._options.skip_check else ""
                yield stage
            if name == "onnx":
                self._free_weights()
                self._follow_fake_quantisation(delivery)

    def finish(self, delivery: Delivery) -> None:
        options = self._options
        if options.narrows and not options.skip_check:
            self._judge_on_cuda(delivery)
        _require_limits_used(self.report, options)
        if not options.skip_check:
            self._store_vectors(delivery)
        for ending, content in self._side_files.items():
            delivery.write(ending, content)
        for run in self._runs:
            run.finish(self.stem, delivery)
        if not options.external_data and any(delivery.folder.glob("*.data")):
            raise StageError("The graph has grown past 2 GB. Leave out --no-external-data.")

    def _stages_of(self, name: str, delivery: Delivery) -> Iterator[Stage]:
        """Each graph's stage and the gates that follow it, and the chain's."""
        options, chain = self._options, self._chain
        if name == options.precision:
            self._share_the_patterns(delivery)
        searches = name == options.precision and options.fp16.searches and name not in options.reuse
        is_joint = bool(chain) and searches and not options.skip_check
        if chain and is_joint:
            yield JointStage(chain, self._runs, delivery)
        for run in self._runs:
            if not is_joint:
                yield (stage := run.stage(name, delivery))
                run.note_results(stage)
                del stage
            graphs = {role: delivery.path(run.endings[role]) for role in ("fp32", "narrow")}
            for stage in vision.stages_after(name, run.recipe, options, graphs):
                stage.graph = run.name
                yield stage
        if chain and not is_joint:
            yield ChainStage(chain, name, self._runs, delivery)

    def _share_the_patterns(self, delivery: Delivery) -> None:
        sources = {run.name: run.file_of("onnx", delivery) for run in self._runs}
        for run in self._runs:
            own = sharing.patterns_for(run.name, sources, run.options.fp16)
            run.options = dataclasses.replace(run.options, fp16=own)

    def _free_weights(self) -> None:
        """In place, since the exporter keeps references."""
        for recipe in (recipe for recipe in self.recipes if recipe.disposable):
            for weight in recipe.module.parameters():
                weight.data = weight.new_empty(0)

    def _follow_fake_quantisation(self, delivery: Delivery) -> None:
        """The first graph of a module that has it is its 8-bit one, and its last."""
        options = self._options
        for run in self._runs:
            run.is_8_bit = is_quantised(load_model(run.file_of("onnx", delivery)))
        if not any(run.is_8_bit for run in self._runs):
            return
        if (
            options.only_fp16
            or options.precision in ("fp8", "bf16")
            or options.fp16 != Fp16Options()
        ):
            raise InputError(
                "The module's fake quantisation already sets its formats. Leave out --precision, "
                "-q and the flags that steer a plan."
            )
        until: Until = "engine" if options.until == "engine" else "onnx"
        self._options = dataclasses.replace(options, precision="fp32", until=until)
        for run in self._runs:
            run.options = dataclasses.replace(run.options, precision="fp32", until=until)
        self._require_known_limits()
        note = "The graph has the trained scales as Q/DQ nodes, so no second graph is made."
        self.report.notes.append(note)

    def _require_known_limits(self) -> None:
        options, metrics = self._options, [m for run in self._runs for m in run.metrics]
        if chain := self._chain:
            metrics += (m for stage in options.stages for m in chain_metrics(chain, stage, options))
        for recipe in self.recipes:
            limits = vision.limit_names(recipe, options)
            metrics += (relative_error(limit, name) for name, limit in limits.items())
        with_known_limits(list({m.name: m for m in metrics}.values()), options.limits)

    def _judge_on_cuda(self, delivery: Delivery) -> None:
        for run in self._runs:
            release_memory()
            run.judge_on_cuda(delivery)
        parts = self.report.parts.values()
        if self._chain and all(any(gate.name == "cuda" for gate in p.gates) for p in parts):
            ChainStage(self._chain, "cuda", self._runs, delivery).run(delivery)

    def _store_vectors(self, delivery: Delivery) -> None:
        release_memory()
        chain, options = self._chain, self._options
        judged = (chain, *limited_metrics(chain, options)) if chain else None
        graphs = {run.name: (run.subject(delivery), run.recipe.samples) for run in self._runs}
        store_vectors(delivery, graphs, options.vectors, judged)


def _settled(recipe: Recipe, options: ExportOptions) -> Recipe:
    opset = recipe.opset if options.opset is None else options.opset
    return dataclasses.replace(settled(recipe, options.engine.axes), opset=opset)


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


def _require_limits_used(report: Report, options: ExportOptions) -> None:
    judged = {figure.metric for gate in report.gates for figure in gate.figures}
    for name in options.limits if judged else ():
        if name.endswith(OTHERS) and name not in judged:
            raise InputError(f"--limit {name}: the recipe's own metrics read every output.")
