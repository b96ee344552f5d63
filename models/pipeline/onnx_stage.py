"""The first stage: a recipe's module as an FP32 graph, judged against PyTorch."""

import functools
import itertools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx_ir as ir

from enginesmith.common.base import progress
from enginesmith.common.base.arrays import Arrays, Runner, TensorSpec
from enginesmith.common.base.errors import InputError, StageError
from enginesmith.common.base.memory import release_memory
from enginesmith.common.export.fake_quantisation import breaking_ties_as
from enginesmith.common.export.recipe import Recipe
from enginesmith.common.export.tracing.branches import Branch
from enginesmith.common.export.tracing.divergence import first_difference
from enginesmith.common.export.tracing.fixed_axes import require_dynamic
from enginesmith.common.export.tracing.onnx_export import export_graph
from enginesmith.common.export.tracing.traced_reads import Read
from enginesmith.common.gates.coverage import Criteria
from enginesmith.common.gates.examination import examine
from enginesmith.common.gates.gate import Case, Finding, Gate, attempt, record
from enginesmith.common.gates.inputs.sizes import Sizes, spelled
from enginesmith.common.gates.probing import Probing
from enginesmith.common.gates.results import Results
from enginesmith.common.gates.trials import Trials
from enginesmith.common.graph.chance import first_random
from enginesmith.common.graph.contract import CARRIED_KEY, Contract, adopted
from enginesmith.common.graph.files import load_model, save_model
from enginesmith.common.graph.prepare import prepare
from enginesmith.common.graph.validate import checker_rejection
from enginesmith.common.report.report import Report
from enginesmith.common.runners.choose import is_quantised, runner_for
from enginesmith.common.runners.pytorch import PyTorch
from enginesmith.models.pipeline.stage import Stage
from enginesmith.trt.differences import notes_on

_SIDES_TRIED = 4  # Of the sizes that the libraries' own guards point to


class OnnxStage(Stage):
    """The modules are in evaluation mode."""

    name, compares = "onnx", "FP32 ONNX against PyTorch"
    may_raise_opset = False  # To one that has the module's operators
    # Refuses what a later stage would, given the file and whether it has Q/DQ nodes
    preflight: Callable[[Path, bool], None] | None = None

    def __init__(
        self, recipe: Recipe, path: Path, wanted: Contract, criteria: Criteria, is_judged: bool
    ) -> None:
        self._recipe, self._path, self._wanted = recipe, path, wanted
        self._criteria, self._is_judged = criteria, is_judged
        self._module = recipe.module if recipe.reference is None else recipe.reference
        self._pytorch = PyTorch(self._module, recipe.outputs)
        self._reference: Runner = self._pytorch
        self._is_quantised = False
        self._exporter = "", ""  # Its name, and why if it is the fallback
        self._trials: Trials | None = None
        self._lines: dict[str, str] = {}  # A sample, to the library's branch that it is for
        exporting = recipe.opset, recipe.exporter, recipe.optimize, recipe.metadata, recipe.outputs
        self.settings = criteria, wanted, exporting, recipe.annotate

    def make(self) -> None:
        recipe, cases = self._recipe, self._run_pytorch()
        with progress.task("Exporting to ONNX"):
            outputs = recipe.outputs or list(cases[0].expected)
            exported = export_graph(recipe, outputs, self.may_raise_opset)
        self._exporter = exported.exporter, (why := exported.fallback_reason)
        self._prepare_trials(exported.model, cases, exported.branches)
        _refuse_frozen(exported.frozen)
        require_dynamic(exported.model, recipe.dynamic_axes)
        if trials := self._trials:
            trials.remarks += [f"It was traced by TorchScript, since {why}."] if why else []
            trials.remarks += exported.remarks
            if lines := dict.fromkeys(f"{Path(r.file).name}:{r.line}" for r in exported.frozen):
                trials.not_tried.append(f"the other side of the branches at {', '.join(lines)}")
            for case in (*trials.others, *trials.swept):
                _free_sides(exported.model, case.expected)
        self._write(exported.model)

    def adopt(self, source: Path) -> None:
        model = adopted(source, self._wanted)
        self._prepare_trials(model, self._run_pytorch(), ())
        self._write(model)

    def inspect(self) -> list[Gate]:
        release_memory()
        if problem := checker_rejection(self._path):
            return [Gate(self.name, self.compares, "failed", reason=problem)]
        if self.preflight:
            self.preflight(self._path, self._is_quantised)
        return []

    def judge(self) -> Finding:
        assert self._trials is not None
        if self._is_random:  # Only the interpreter draws what PyTorch drew.
            runner: Runner = runner_for(prepare(load_model(self._path)))
        elif self._is_quantised:  # Node by node, as the reference saw it round
            walk = runner_for(prepare(load_model(self._path)))
            runner = functools.partial(walk, hook=lambda _node, given, compute: compute(given))
        else:
            runner = runner_for(self._path)
        names, self.results = (self.name, self.compares), (results := Results(), None)
        runner = results.keeping(runner)
        found = examine(names, self._trials, runner, self._claims, self._criteria)
        if found.gate.status == "failed":
            self.advice = self._instability(found, runner) or self._difference(found)
        return found

    def _instability(self, found: Finding, runner: Runner) -> str:
        """What to say if the module's own last bits explain every miss, and else nothing."""
        if not self._trials or found.cause != "limits" or not found.gate.figures:
            return ""
        cases = [*self._trials.cases, *self._trials.others]
        metrics, _ = self._criteria.covering(self._trials.cases)
        probing = Probing(cases, metrics, False, self._pytorch.nudged)
        if any(probing.miss(case, runner) for case in probing.cases) or not probing.excused:
            return ""
        excused = (case for case in cases if case.sample.name in probing.excused)
        if any(attempt(self._reference, case, metrics) > 1 for case in excused):
            return ""  # It keeps a state from call to call.
        missed = (figure.metric for figure in found.gate.figures if not figure.passed)
        return (
            f"The module itself is unstable on {', '.join(probing.excused)}: a change in its last "
            "bits moves PyTorch's result about as far, so no export can do better. Use other "
            f"samples, or raise the --limit of {' and '.join(missed)}."
        )

    def _difference(self, found: Finding) -> str:
        advice = ""
        if found.sample in self._lines:
            advice = f"The model's code takes another branch at {self._lines[found.sample]}."
        elif found.cause != "contract":
            advice = "The graph does not compute what the module does on that input."
        if found.inputs:
            graph = runner_for(prepare(load_model(self._path)))
            advice += f" {first_difference(self._module, self._reference, graph, found.inputs)}"
        return advice.strip()

    def enter(self, report: Report, gate: Gate) -> Gate:
        report.contract = self._claims.stored()
        report.exporter, report.fallback_reason = self._exporter
        report.notes += [note for note in self._notes if note not in report.notes]
        return gate

    def _write(self, model: ir.Model) -> None:
        """The file claims no more than will be tried."""
        tried = self._trials.contract if self._trials else self._wanted
        self._claims, self._is_random = (
            Contract.of(model).with_limits_of(tried),
            bool(first_random(model)),
        )
        self._claims.write_into(model)
        if carried := self._recipe.carried:
            if unknown := {*carried} - {*self._claims.inputs, *self._claims.outputs}:
                raise InputError(f"The recipe carries {min(unknown)!r}, which the graph lacks.")
            model.metadata_props[CARRIED_KEY] = "\n".join(carried)
        self._notes = notes_on(model)
        save_model(model, self._path)

    def _run_pytorch(self) -> list[Case]:
        samples = self._recipe.samples
        if not self._is_judged:  # One is still needed if it names the outputs.
            samples = [] if self._recipe.outputs else samples[:1]
        return record(self._reference, samples, "Running PyTorch")

    def _prepare_trials(
        self, model: ir.Model, cases: Sequence[Case], branches: Sequence[Branch]
    ) -> None:
        self._is_quantised = is_quantised(model)
        if not self._is_judged:
            return
        if self._is_quantised:
            self._reference = breaking_ties_as(runner_for(prepare(model.clone())), self._pytorch)
            cases = self._run_pytorch()
        graph = prepare(model.clone()) if self._wanted.axes else model
        # The export narrows float64, which TensorRT lacks. Every other type has to stay.
        results = (item for item in cases[0].expected.items() if item[1].dtype != np.float64)
        wanted = replace(self._wanted, outputs={n: TensorSpec(a.dtype, None) for n, a in results})
        reference = self._reference, self._pytorch.nudged
        trials = self._trials = Trials(cases, reference, wanted, graph)
        trials.used = [cases[0].sample]  # It was traced.
        ranges = {axis: wanted.sizes_of(axis) for axis in wanted.axes}
        own = self._wanted.sizes_in(cases[0].sample.inputs)
        sides: list[Sizes] = []
        for branch in branches:
            others = branch.other_sides(ranges, own)
            if branch.is_the_users:
                self._refuse(branch, list(itertools.islice(others, _SIDES_TRIED)), trials, ranges)
            elif (side := next(others, None)) and side not in sides:
                sides.append(side)
                if branch.where and trials.affords(side):
                    self._lines[trials.at(side).name] = branch.where
        trials.cover_the_ranges(more=sides[:_SIDES_TRIED])
        trials.sweep_the_ranges()
        trials.sweep_the_values()
        left = (side for side in sides[_SIDES_TRIED:] if trials.contract.admits(side))
        trials.not_tried += [f"the branch at {spelled(side)}" for side in left]

    def _refuse(
        self, branch: Branch, sides: Sequence[Sizes], trials: Trials, ranges: Mapping[str, range]
    ) -> None:
        for sizes in sides:
            try:
                if trials.affords(sizes):
                    self._reference(trials.at(sizes).inputs)
            except InputError:  # The other side only rejects the input.
                continue
            raise StageError(
                f"The model's code branches on a dynamic size at {branch.where}, and a graph holds "
                f"only the branch that was traced. It is true for "
                f"{branch.true_for(ranges)}, and not for {spelled(sizes)}. Narrow the "
                "range, make the axis static, or write the branch with torch.where or torch.cond."
            )


def _refuse_frozen(reads: Sequence[Read]) -> None:
    """A library's own branches are mostly short cuts, which the user cannot change."""
    if read := next((read for read in reads if read.is_the_users), None):
        what = "a tensor's values" if read.is_of_values else "a dynamic size"
        raise StageError(
            f"The model's code branches on {what} at {read.where}, or turns that into a number. A "
            "graph holds only what was traced. Write it with tensors, as by torch.where."
        )


def _free_sides(model: ir.Model, results: Arrays) -> None:
    """An exporter may declare the traced size for an output's side that varies."""
    for value in model.graph.outputs:
        if value.shape and len(value.shape) == len(found := results[str(value.name)].shape):
            sides = zip(value.shape, found, strict=True)
            value.shape = ir.Shape([None if isinstance(n, int) and n != m else n for n, m in sides])
