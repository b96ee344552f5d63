"""The gates that need a GPU: an engine, or a graph in the CUDA provider, against the FP32 graph."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import onnx_ir as ir

from enginesmith.common.base.arrays import Sample, TensorSpec
from enginesmith.common.gates.coverage import Criteria
from enginesmith.common.gates.examination import examine
from enginesmith.common.gates.gate import Finding, Gate, judge, record
from enginesmith.common.gates.inputs import sizes
from enginesmith.common.gates.trials import Trials, graph_reference, trials_of
from enginesmith.common.graph.chance import first_random
from enginesmith.common.graph.contract import Contract
from enginesmith.common.graph.files import load_model
from enginesmith.common.graph.modules import label
from enginesmith.common.graph.prepare import prepare
from enginesmith.common.report.report import Place
from enginesmith.common.runners.choose import runner_for
from enginesmith.runtime.model import Model
from enginesmith.runtime.opening import open_engine, open_graph
from enginesmith.runtime.verification.passes import place_of
from enginesmith.runtime.verified import cuda_gate
from enginesmith.trt.options import Profile
from enginesmith.trt.profiles import at_the_ends, ranges_of

ENGINE_GATE = ("engine", "the engine against ONNX")
_FP16_ON_CUDA = cuda_gate("fp16")


@dataclass(frozen=True)
class DeviceGates:
    """Judges through `Model`, so that what is verified is what is deployed."""

    reference: Path
    samples: Sequence[Sample]
    criteria: Criteria
    places: list[Place] = field(default_factory=list)  # Where it has run a file

    def engine(
        self,
        path: Path,
        backend: str = "auto",
        profiles: Sequence[Profile] = (),
        built_from: Path | None = None,
    ) -> Finding:
        """Runs the samples and the probes, and both ends and the usual shapes of each profile."""
        graph = prepare(load_model(self.reference))
        if reason := why_random(graph):
            return Finding(Gate(*ENGINE_GATE, "not run", reason=reason))
        reference, whole = graph_reference(graph), Contract.of(graph)
        run = reference[0]
        # An engine's profiles are its own claim, so the graph's ranges do not bind it.
        wanted = Contract(whole.inputs)
        built = Contract.of(load_model(built_from)) if built_from else whole
        with open_engine(path, backend, built, profiles) as model:
            model.holds_to_ranges = False
            cases = record(run, self.samples, "Running the ONNX graph")
            trials = Trials(cases, reference, wanted, graph)
            ends = self._ends(whole, model.session.profiles)
            trials.others += record(run, ends, "Running the ends")
            found = self._examined(ENGINE_GATE, trials, model, _freed(model.inputs, wanted))
        return self._with_prediction(found, trials, built_from)

    def on_cuda(
        self, path: Path, contract: Contract | None = None, names: tuple[str, str] = _FP16_ON_CUDA
    ) -> Finding:
        """Runs all that the emulation does, but for the derived samples."""
        graph = prepare(load_model(self.reference))
        with open_graph(path, "cuda") as model:
            if reason := why_random(graph):
                return Finding(Gate(*names, "not run", reason=reason))
            model.holds_to_ranges = False  # A sample may lie outside them.
            trials = trials_of(graph, self.samples, contract or Contract.of(graph))
            found = self._examined(names, trials, model, model.contract)
        return self._with_prediction(found, trials, path)

    def _ends(self, contract: Contract, profiles: Sequence[Profile]) -> list[Sample]:
        if not contract.sums():
            return at_the_ends(self.samples[0], profiles)
        found = []
        for own in (contract.with_ranges(ranges_of(contract, [p])) for p in profiles):
            usual = {axis: ends[1] for axis, ends in own.axes.items()}
            points = (sizes.ends(own)[0], usual, *sizes.other_ends(own))
            found += [sizes.stretched(self.samples, own, point) for point in points]
        return found

    def _examined(
        self, names: tuple[str, str], trials: Trials, model: Model, claims: Contract
    ) -> Finding:
        self.places.append(place_of(model))
        trials.remarks += [f"It ran on {self.places[-1]}.", *model.notes]
        return examine(names, trials, model.with_own_floats, claims, self.criteria, may_round=True)

    def _with_prediction(self, found: Finding, trials: Trials, graph: Path | None) -> Finding:
        """Each figure also gets the value that the emulation of `graph` gives there."""
        if graph is None or not found.gate.figures:
            return found
        cases, (metrics, _) = [*trials.cases, *trials.others], self.criteria.covering(trials.cases)
        emulation = runner_for(prepare(load_model(graph)))
        emulated = judge(found.gate.name, "the emulation", cases, emulation, metrics)
        predicted = {figure.metric: figure.value for figure in emulated.gate.figures}
        return replace(found, gate=with_predictions(found.gate, predicted))


def with_predictions(gate: Gate, predicted: Mapping[str, float | None]) -> Gate:
    figures = tuple(replace(f, predicted=predicted.get(f.metric)) for f in gate.figures)
    return replace(gate, figures=figures)


def why_random(graph: ir.Model) -> str:
    """Why no GPU can be compared with this graph. Empty if it can."""
    node = first_random(graph)
    return f"the {label(node)} draws random numbers, and a GPU's cannot be set" if node else ""


def _freed(inputs: Mapping[str, TensorSpec], wanted: Contract) -> Contract:
    """An engine states an axis as fixed where every profile gives it one size."""
    dynamic = {place for places in wanted.places().values() for place in places}
    specs = {}
    for name, spec in inputs.items():
        sides = (None if (name, i) in dynamic else n for i, n in enumerate(spec.shape or ()))
        specs[name] = replace(spec, shape=spec.shape and tuple(sides))
    return Contract(specs)
