"""The gate that needs a GPU: an engine against the ONNX graph."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from enginesmith.common.base.arrays import Sample, TensorSpec
from enginesmith.common.gates.coverage import Criteria
from enginesmith.common.gates.examination import examine
from enginesmith.common.gates.gate import Finding, Gate, judge, record
from enginesmith.common.gates.trials import Trials
from enginesmith.common.graph.chance import first_random
from enginesmith.common.graph.contract import Contract
from enginesmith.common.graph.files import input_specs, load_model
from enginesmith.common.graph.modules import label
from enginesmith.common.graph.prepare import prepare
from enginesmith.common.runners.choose import runner_for
from enginesmith.trt import machine
from enginesmith.trt.engine_file import read_engine_file
from enginesmith.trt.options import RTX_DEFAULT_TARGETS, EngineOptions, Profile
from enginesmith.trt.profiles import at_the_ends
from enginesmith.trt.runners import Engine, open_engine

NAME, COMPARES = "engine", "the engine against ONNX"


def why_not_here(engine: Path, options: EngineOptions) -> str | None:
    """Why this machine cannot run an engine that it has built, if it cannot."""
    gpus = machine.gpus()
    if not gpus:
        return "it needs a GPU, and none is seen"
    targets = options.rtx_targets or RTX_DEFAULT_TARGETS
    if read_engine_file(engine).is_rtx and gpus[0].sm not in targets:
        return f"the engine is for SM {', '.join(map(str, targets))}, and the GPU is {gpus[0]}"
    return None


def engine_gate(
    reference: Path,
    engine: Path,
    samples: Sequence[Sample],
    criteria: Criteria,
    backend: str = "auto",
    profiles: Sequence[Profile] = (),
    fp16: Path | None = None,
) -> Finding:
    """Runs the samples and the probes, and both ends and the usual shapes of each profile.

    With `fp16`, the graph that the engine was built from, each figure also gets the value that
    the emulation predicts on the same inputs.
    """
    model = prepare(load_model(reference))
    if node := first_random(model):
        reason = f"the {label(node)} draws random numbers, and an engine's cannot be set"
        return Finding(Gate(NAME, COMPARES, "not run", reason=reason))
    run, outputs = runner_for(model), [str(value.name) for value in model.graph.outputs]
    # An engine's profiles are its own claim, so the graph's ranges do not bind it.
    wanted = Contract(input_specs(model))
    with open_engine(engine, backend, profiles, outputs) as runner:
        trials = Trials(record(run, samples, "Running the ONNX graph"), run, wanted, model)
        trials.others += record(run, at_the_ends(samples[0], runner.profiles), "Running the ends")
        claims = Contract(_inputs(runner, wanted))
        found = examine((NAME, COMPARES), trials, runner, claims, criteria, may_round=True)
    cases, (metrics, _) = [*trials.cases, *trials.others], criteria.covering(trials.cases)
    if fp16 is None:
        return found
    emulated = judge(NAME, "the emulation", cases, runner_for(prepare(load_model(fp16))), metrics)
    predicted = {figure.metric: figure.value for figure in emulated.gate.figures}
    figures = tuple(replace(f, predicted=predicted.get(f.metric)) for f in found.gate.figures)
    return replace(found, gate=replace(found.gate, figures=figures))


def _inputs(engine: Engine, wanted: Contract) -> dict[str, TensorSpec]:
    """An engine states an axis as fixed where every profile gives it one size."""
    specs = dict(engine.inputs or wanted.inputs)
    for axis_places in wanted.places().values():
        for name, index in axis_places:
            if name in specs and (shape := specs[name].shape) and index < len(shape):
                specs[name] = replace(
                    specs[name], shape=(*shape[:index], None, *shape[index + 1 :])
                )
    return specs
