"""The gate that needs a GPU: an engine against the ONNX graph."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from enginesmith.common.base.arrays import Sample
from enginesmith.common.gates.gate import Finding, judge, record
from enginesmith.common.gates.metrics import Metric
from enginesmith.common.graph.files import load_model
from enginesmith.common.graph.prepare import prepare
from enginesmith.common.runners.choose import runner_for
from enginesmith.trt import machine
from enginesmith.trt.engine_file import read_engine_file
from enginesmith.trt.options import RTX_DEFAULT_TARGETS, EngineOptions, Profile
from enginesmith.trt.profiles import at_the_ends
from enginesmith.trt.runners import open_engine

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
    metrics: Sequence[Metric],
    backend: str = "auto",
    profiles: Sequence[Profile] = (),
    fp16: Path | None = None,
) -> Finding:
    """Runs the samples and both ends of each profile.

    With `fp16`, the graph that the engine was built from, each figure also gets the value that
    the emulation predicts on the same inputs.
    """
    model = prepare(load_model(reference))
    outputs = [str(value.name) for value in model.graph.outputs]
    with open_engine(engine, backend, profiles, outputs) as runner:
        every = [*samples, *at_the_ends(samples[0], runner.profiles)]
        cases = record(runner_for(model), every, "Running the ONNX graph")
        found = judge(NAME, COMPARES, cases, runner, metrics)
    if fp16 is None:
        return found
    emulated = judge(NAME, "the emulation", cases, runner_for(prepare(load_model(fp16))), metrics)
    predicted = {figure.metric: figure.value for figure in emulated.gate.figures}
    figures = tuple(replace(f, predicted=predicted.get(f.metric)) for f in found.gate.figures)
    return replace(found, gate=replace(found.gate, figures=figures))
