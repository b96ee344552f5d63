"""The first stage: a recipe's module as an FP32 graph, judged against PyTorch."""

from pathlib import Path

from enginesmith.common.base import progress
from enginesmith.common.base.memory import release_memory
from enginesmith.common.export.onnx_export import export_graph
from enginesmith.common.export.recipe import Recipe
from enginesmith.common.export.sampling import at_other_sizes, input_specs_of
from enginesmith.common.gates.gate import Case, Finding, Gate, judge, record
from enginesmith.common.graph.files import copy_graph, save_model
from enginesmith.common.graph.validate import checker_rejection
from enginesmith.common.runners.choose import runner_for
from enginesmith.common.runners.pytorch import PyTorch, evaluating
from enginesmith.models.pipeline.stage import Stage


class OnnxStage(Stage):
    name, compares = "onnx", "FP32 ONNX against PyTorch"
    advice = "The graph does not compute what the module does on that sample."

    def __init__(self, recipe: Recipe, path: Path, is_judged: bool) -> None:
        self._recipe, self._path, self._is_judged = recipe, path, is_judged
        self._cases: list[Case] = []
        self.settings = (
            [(metric.name, metric.limit) for metric in recipe.onnx_metrics],
            (recipe.opset, recipe.exporter, recipe.optimize, recipe.metadata, recipe.outputs),
        )

    def make(self) -> None:
        self._run_pytorch()
        outputs = self._recipe.outputs or list(self._cases[0].expected)
        with evaluating(self._recipe.module), progress.task("Exporting to ONNX"):
            save_model(export_graph(self._recipe, outputs), self._path)

    def adopt(self, source: Path) -> None:
        copy_graph(source, self._path, input_specs_of(self._recipe))
        self._run_pytorch()

    def inspect(self) -> list[Gate]:
        for weight in self._recipe.module.parameters() if self._recipe.disposable else ():
            weight.data = weight.new_empty(0)  # In place, since the exporter keeps references.
        release_memory()
        problem = checker_rejection(self._path)
        return [Gate(self.name, self.compares, "failed", reason=problem)] if problem else []

    def judge(self) -> Finding:
        runner = runner_for(self._path, rounding=False)
        return judge(self.name, self.compares, self._cases, runner, self._recipe.onnx_metrics)

    def _run_pytorch(self) -> None:
        recipe = self._recipe
        reference = recipe.module if recipe.reference is None else recipe.reference
        samples = [] if recipe.outputs else recipe.samples[:1]  # Which names them
        if self._is_judged:
            samples = [*recipe.samples, *at_other_sizes(recipe)]
        with evaluating(recipe.module), evaluating(reference):
            self._cases = record(PyTorch(reference, recipe.outputs), samples, "Running PyTorch")
