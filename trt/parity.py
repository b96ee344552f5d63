"""The gate that needs a GPU: an engine against the ONNX graph."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path

from enginesmith.common.arrays import Sample
from enginesmith.common.gate import Gate, Worst, judge, record
from enginesmith.common.graph.files import load_model
from enginesmith.common.graph.prepare import prepare
from enginesmith.common.metrics import Metric
from enginesmith.common.runners.emulation import EmulatedFp16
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
    worst: Worst | None = None,
) -> Gate:
    """Runs the samples and both ends of each profile.

    With `fp16`, the graph that the engine was built from, each figure also gets the value that
    the emulation predicts on the same inputs.
    """
    model = prepare(load_model(reference))
    outputs = [str(value.name) for value in model.graph.outputs]
    with open_engine(engine, backend, profiles, outputs) as runner:
        every = [*samples, *at_the_ends(samples[0], runner.profiles)]
        cases = record(EmulatedFp16(model), every, "Running the ONNX graph")
        gate = judge(NAME, COMPARES, cases, runner, metrics, worst)
    if fp16 is None:
        return gate
    emulated = judge(NAME, "the emulation", cases, EmulatedFp16(prepare(load_model(fp16))), metrics)
    predicted = {figure.metric: figure.value for figure in emulated.figures}
    figures = (dataclasses.replace(f, predicted=predicted.get(f.metric)) for f in gate.figures)
    return dataclasses.replace(gate, figures=tuple(figures))
