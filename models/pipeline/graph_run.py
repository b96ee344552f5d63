"""One graph's way through the stages: its files, its limits, and its share of the options."""

import dataclasses
import json
import os
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from enginesmith.common.base import ledger
from enginesmith.common.delivery.delivery import Delivery
from enginesmith.common.export.recipe import Recipe
from enginesmith.common.export.sampling import contract_of
from enginesmith.common.gates.budgets import EIGHT_BIT_BUDGET, EXPORT_BUDGET, FP16_BUDGET
from enginesmith.common.gates.coverage import Criteria
from enginesmith.common.gates.metrics import Metric, relative_error, with_limits
from enginesmith.common.graph.contract import AXES_KEY, Contract
from enginesmith.common.graph.files import files_of, load_model
from enginesmith.common.graph.modules import matches
from enginesmith.common.precision.formats import FP16
from enginesmith.common.precision.options import QUANTIZED, Fp16Options
from enginesmith.models.pipeline.cuda_gate import judge_on_cuda
from enginesmith.models.pipeline.engine_stage import EngineStage
from enginesmith.models.pipeline.onnx_stage import OnnxStage
from enginesmith.models.pipeline.options import ExportOptions
from enginesmith.models.pipeline.precision_stage import PLAN_ENDING, PrecisionStage
from enginesmith.models.pipeline.stage import Stage
from enginesmith.runtime.verification.gates import DeviceGates
from enginesmith.runtime.verification.passes import here
from enginesmith.runtime.verification.recording import Subject
from enginesmith.trt.build import require_parsed
from enginesmith.trt.engine_file import reported_profiles
from enginesmith.trt.profiles import ranges_of, resolve_profiles

OTHERS = "other_outputs_error"  # The metric of the outputs that the recipe's do not read
_Stage = TypeVar("_Stage", bound=Stage)


@dataclass
class GraphRun:
    name: str  # A lone graph has none.
    recipe: Recipe
    options: ExportOptions
    is_8_bit: bool = False  # From its first stage on, as that of a module with fake quantisation is

    def __post_init__(self) -> None:
        self._contract, self._results = _contract(self.recipe, self.options), Stage.results

    @property
    def endings(self) -> dict[str, str]:
        """By the role of each file."""
        options = self.options
        fp32, narrow = ".onnx", f"_{options.precision if options.narrows else FP16.name}.onnx"
        if options.only_fp16:
            fp32, narrow = "_fp32.onnx", ".onnx"
        own = {"fp32": fp32, "narrow": narrow, "plan": PLAN_ENDING, "engine": ".engine"}
        return {role: self.ending(ending) for role, ending in own.items()}

    def ending(self, own: str) -> str:
        """What follows the run's stem, in the name of a file that follows this graph's."""
        return f"_{self.name}{own}" if self.name else own

    def file_of(self, stage: str, delivery: Delivery) -> Path:
        return delivery.path(self.endings[_role(stage)])

    @property
    def metrics(self) -> list[Metric]:
        """All those that this run may judge by."""
        rounds = self._rounds or self.options.precision in QUANTIZED
        used = self._exact, *([self._rounded] if rounds else [])
        return [m for criteria in used for m in (*criteria.metrics, criteria.default) if m]

    @property
    def _rounds(self) -> bool:
        return self.options.narrows or self.options.engine.tf32 or self.is_8_bit

    @property
    def _exact(self) -> Criteria:
        rest = relative_error(EXPORT_BUDGET, f"onnx_{OTHERS}")
        *own, rest = with_limits([*self.recipe.onnx_metrics, rest], self.options.limits)
        return Criteria(tuple(own), rest, rounds=False)

    @property
    def _rounded(self) -> Criteria:
        metrics = [*self.recipe.fp16_metrics, relative_error(FP16_BUDGET, OTHERS)]
        if self.options.precision in QUANTIZED or self.is_8_bit:
            metrics = [*self.recipe.metrics_for_8_bits, relative_error(EIGHT_BIT_BUDGET, OTHERS)]
        *own, rest = with_limits(metrics, self.options.limits)
        return Criteria(tuple(own), rest)

    def protect_reused(self, stem: Path) -> None:
        """A file may be gated where it lies, and may not be replaced by another stage's."""
        for stage, file in self.options.reuse.items():
            if os.path.realpath(file) != os.path.realpath(f"{stem}{self.endings[_role(stage)]}"):
                ledger.enter_inputs(*([file] if stage == "engine" else files_of(file)))

    def stage(self, name: str, delivery: Delivery) -> Stage:
        graph, narrow, _, engine = map(delivery.path, self.endings.values())
        recipe, options = self.recipe, self.options
        stage: Stage
        if name == "onnx":
            stage = OnnxStage(recipe, graph, self._contract, self._exact, not options.skip_check)
            stage.may_raise_opset = options.opset is None and recipe.opset == Recipe.opset
            stage.preflight = self._preflight
        elif name == "engine":
            files = graph, narrow if options.narrows else graph, engine
            criteria = self._rounded if self._rounds else self._exact
            given = options.reuse.get(options.precision if options.narrows else "onnx")
            # The graph's own ranges may end early, at what a CPU could try.
            asked = dataclasses.replace(options.engine, axes=self._contract.axes)
            stage = EngineStage(files, asked, recipe.samples, criteria, given)
            stage.way_on = self._way_on(options.narrows)
        else:
            return self.precision_stage(delivery)
        return self._as_own(stage)

    def precision_stage(self, delivery: Delivery) -> PrecisionStage:
        graph, narrow, plan, _ = map(delivery.path, self.endings.values())
        options, samples = self.options, self.recipe.samples
        files, choices = (graph, narrow, plan), _with_recipes_choices(options, self.recipe, graph)
        stage = PrecisionStage(options.precision, files, samples, self._rounded, choices)
        stage.may_raise_opset = options.opset is None
        stage.known = self._results[0] or stage.known
        return self._as_own(stage)

    def _as_own(self, stage: _Stage) -> _Stage:
        stage.graph, stage.reuse = self.name, self.options.reuse.get(stage.name)
        stage.settings = stage.settings, self.options.only_fp16
        stage.pictures = self.recipe.pictures
        return stage

    def _preflight(self, graph: Path, is_quantised: bool) -> None:
        options, narrows = self.options, self.options.narrows and not is_quantised
        if "engine" in options.stages and "engine" not in options.reuse:
            require_parsed(graph, options.engine, narrows, self._way_on(narrows))

    def _way_on(self, narrows: bool) -> str:
        last = self.options.precision if narrows else "onnx"
        return f"For the ONNX files alone, use --until {last}."

    def note_results(self, stage: Stage) -> None:
        """For the later stages, and the test vectors."""
        self._results = stage.results[0] or self._results[0], stage.results[1] or self._results[1]

    def judge_on_cuda(self, delivery: Delivery) -> None:
        options, precision = self.options, self.options.precision
        gates = DeviceGates(self.file_of("onnx", delivery), self.recipe.samples, self._rounded)
        required = options.engine.require_gpu and options.until == precision
        graph = self.file_of(precision, delivery), precision
        judge_on_cuda(gates, graph, delivery, required, self.recipe.pictures, self.name)

    def subject(self, delivery: Delivery) -> Subject:
        """For its test vectors."""
        options, kind = self.options, self.recipe.kind
        return Subject(
            self.file_of("onnx", delivery),
            self.file_of(options.precision, delivery) if options.narrows else None,
            Contract.from_stored(delivery.report_of(self.name).contract or {}),
            self._rounded if self.is_8_bit else self._exact,
            self._rounded,
            "quantized" if options.precision in QUANTIZED else "fp16",
            kind.settings if kind else None,
            keeps_fp32=not options.only_fp16,
            results=self._results,
        )

    def finish(self, stem: Path, delivery: Delivery) -> None:
        """Enters its passes on the CPU, and writes what the recipe has to say of the files."""
        recipe, options, graph = self.recipe, self.options, self.file_of("onnx", delivery)
        for gate in delivery.report_of(self.name).gates:
            if gate.status == "passed" and gate.name in ("onnx", options.precision):
                delivery.has_passed(self.file_of(gate.name, delivery), here("cpu"))
        if recipe.instructions:
            last = self.file_of(options.precision, delivery) if options.narrows else graph
            delivery.report.instructions += recipe.instructions(last.name)
        if recipe.describe:
            own_stem = stem.with_name(stem.name + self.ending(""))
            for ending, content in recipe.describe(graph, own_stem).items():
                delivery.write(self.ending(ending), content)
        for file in files_of(graph) if options.only_fp16 else ():
            file.unlink()


def _role(stage: str) -> str:
    return {"onnx": "fp32", "engine": "engine"}.get(stage, "narrow")


def _with_recipes_choices(run: ExportOptions, recipe: Recipe, graph: Path) -> Fp16Options:
    options, own_share = run.fp16, recipe.min_fp16_share if run.precision == FP16.name else None
    # A saved plan is applied as it stands, and the blocklist has no use for a recipe's regions.
    own = recipe.keep_fp32 if options.searches else ()
    # Some checkpoints, and older graphs, lack some of a built-in model's modules.
    if recipe.kind and own and not recipe.task:
        nodes = list(load_model(graph).graph.all_nodes())
        own = [pattern for pattern in own if any(matches(node, pattern) for node in nodes)]
    pins = (*own, *options.keep_fp32)
    min_share = own_share if options.min_share is None else options.min_share
    return dataclasses.replace(options, keep_fp32=pins, min_share=min_share)


def _contract(recipe: Recipe, options: ExportOptions) -> Contract:
    """The ranges are the engine's, so that every gate tries all that the engine will take."""
    own = contract_of(recipe)
    if "engine" in options.reuse:
        profiles = reported_profiles(options.reuse["engine"])
        profiles = [p for p in profiles if p.keys() <= own.inputs.keys()]
    else:
        profiles = resolve_profiles(own.inputs, {AXES_KEY: json.dumps(own.axes)}, options.engine)
    return own.with_ranges(ranges_of(own, profiles))
