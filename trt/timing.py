"""Latency and memory, of an engine or of the ONNX file that it is to beat."""

import resource
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from enginesmith.common.base import progress
from enginesmith.common.base.arrays import Arrays, Sample, TensorSpec
from enginesmith.common.base.errors import InputError
from enginesmith.common.graph.files import input_specs, load_model
from enginesmith.common.inputs.samples import fitted, read_samples
from enginesmith.common.runners.choose import runner_for
from enginesmith.common.runners.onnx_runtime import Device
from enginesmith.trt import machine
from enginesmith.trt.options import EngineOptions, Profile, Shape
from enginesmith.trt.profiles import resolve_profiles
from enginesmith.trt.runners import open_engine


@dataclass(frozen=True)
class Workload:
    """The first of `samples` is timed; with none, seeded noise of the best or given shapes."""

    samples: Sequence[Path]
    shapes: Mapping[str, Shape]
    warm_up: int
    runs: int


@dataclass(frozen=True)
class Timing:
    where: str
    median_ms: float
    p99_ms: float
    runs_per_second: float
    memory_kind: str
    memory_bytes: int | None


def time_onnx(path: Path, workload: Workload, device: Device | None) -> Timing:
    model = load_model(path)
    specs, metadata = input_specs(model), dict(model.metadata_props)
    del model
    given = workload.samples or workload.shapes
    try:
        profiles = [] if given else resolve_profiles(specs, metadata, EngineOptions())
    except InputError:
        profiles = []  # `_inputs` then asks for this command's flags, not for a build's.
    inputs, gpus = _inputs(specs, profiles, workload), machine.gpus()
    device = device or ("cuda" if gpus else "cpu")
    runner, seconds = runner_for(path, device, rounding=False), []
    for _ in progress.track(range(workload.warm_up + workload.runs), "Timing"):
        start = time.perf_counter()
        runner(inputs)
        seconds.append(time.perf_counter() - start)
    where = f"{gpus[0] if device == 'cuda' else 'the CPU'}, in ONNX Runtime"
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    return _timing(where, seconds[workload.warm_up :], "peak host memory", peak)


def time_engine(path: Path, workload: Workload, backend: str) -> Timing:
    with open_engine(path, backend) as engine, progress.task("Timing"):
        if engine.inputs is not None:
            inputs = _inputs(engine.inputs, engine.profiles, workload)
        elif workload.shapes:
            raise InputError("Under trtexec, give the shapes by --samples.")
        else:  # trtexec makes its own noise.
            inputs = read_samples(workload.samples, None)[0].inputs if workload.samples else {}
        seconds, memory = engine.latencies(inputs, workload.warm_up, workload.runs)
    where = next(map(str, machine.gpus()), "the GPU")
    return _timing(f"{where}, in TensorRT", seconds, "activation memory", memory)


def _inputs(
    specs: Mapping[str, TensorSpec], profiles: Sequence[Profile], workload: Workload
) -> Arrays:
    if workload.samples:
        if workload.shapes:
            raise InputError("--samples already gives the shapes; leave out --shapes.")
        return read_samples(workload.samples, specs)[0].inputs
    if unknown := workload.shapes.keys() - specs.keys():
        raise InputError(f"--shapes names {min(unknown)!r}, and the inputs are {', '.join(specs)}.")
    best = {name: ends[1] for name, ends in (profiles[0] if profiles else {}).items()}
    noise, inputs = np.random.default_rng(0), {}
    for name, spec in specs.items():
        shape = workload.shapes.get(name, best.get(name, spec.shape))
        sides = [side for side in shape or () if isinstance(side, int)]
        if shape is None or len(sides) != len(shape):
            raise InputError(f"The input {name!r}, {spec}, is dynamic. Give --shapes or --samples.")
        # Ones are valid as token numbers, indices and masks alike.
        values = noise.standard_normal(sides) if spec.dtype.kind == "f" else np.ones(sides)
        inputs[name] = np.asarray(values, spec.dtype)
    return fitted(Sample("--shapes", inputs), specs).inputs


def _timing(where: str, seconds: Sequence[float], memory_kind: str, memory: int | None) -> Timing:
    median, p99 = 1000 * np.percentile(seconds, (50, 99))
    return Timing(
        where, float(median), float(p99), len(seconds) / sum(seconds), memory_kind, memory
    )
