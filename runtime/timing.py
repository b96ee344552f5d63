"""Latency and memory of a model, as an application would have them."""

import resource
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from enginesmith.common.base.arrays import Arrays, Sample
from enginesmith.common.base.errors import InputError
from enginesmith.common.inputs.samples import fitted, read_samples
from enginesmith.runtime.model import Model
from enginesmith.trt import machine
from enginesmith.trt.options import Shape

_ANY = -np.inf, np.inf


@dataclass(frozen=True)
class Timing:
    """Latencies are those of whole calls, with their copies, unless the name says otherwise."""

    where: str
    median_ms: float
    p99_ms: float
    runs_per_second: float
    memory_kind: str
    memory_bytes: int | None
    file: str
    shapes: dict[str, list[int]]
    without_copies_ms: float | None
    cuda_graph_ms: float | None  # Without copies too
    gpu_memory_bytes: int | None
    notes: list[str]


def time_model(model: Model, inputs: Arrays, warm_up: int, runs: int) -> Timing:
    times, is_engine = model.session.times(inputs, warm_up, runs), bool(model.session.tensorrt)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    device = next(map(str, machine.gpus()), "the GPU") if model.device == "cuda" else "the CPU"
    return Timing(
        where=f"{device}, in {model.backend}",
        median_ms=1000 * float(np.median(times.whole)),
        p99_ms=1000 * float(np.percentile(times.whole, 99)),
        runs_per_second=len(times.whole) / sum(times.whole),
        memory_kind="activation memory" if is_engine else "peak host memory",
        memory_bytes=times.activation_bytes if is_engine else peak,
        file=model.path.name,
        shapes={name: list(array.shape) for name, array in inputs.items()},
        without_copies_ms=_median_ms(times.without_copies),
        cuda_graph_ms=_median_ms(times.as_cuda_graph),
        gpu_memory_bytes=times.gpu_bytes,
        notes=list(model.notes),
    )


def _median_ms(seconds: Sequence[float]) -> float | None:
    return 1000 * float(np.median(seconds)) if seconds else None


def timed_inputs(model: Model, samples: Sequence[Path], shapes: Mapping[str, Shape]) -> Arrays:
    """The first of `samples`, or else seeded noise of the given or the usual shapes.

    None for an engine that nothing describes; trtexec then makes its own noise.
    """
    specs, profiles = model.inputs, model.session.profiles
    if samples:
        if shapes:
            raise InputError("--samples already gives the shapes; leave out --shapes.")
        return model.checked(read_samples(samples, specs or None)[0].inputs)
    if shapes and not specs:
        raise InputError("Nothing beside the engine describes it; give the shapes by --samples.")
    if unknown := shapes.keys() - specs.keys():
        raise InputError(f"--shapes names {min(unknown)!r}, and the inputs are {', '.join(specs)}.")
    places = model.contract.places()
    usual = {place: sizes[1] for axis, sizes in model.axes.items() for place in places[axis]}
    best = {name: ends[1] for name, ends in (profiles[0] if profiles else {}).items()}
    noise, inputs = np.random.default_rng(0), {}
    for name, spec in specs.items():
        own = [usual.get((name, index), side) for index, side in enumerate(spec.shape or ())]
        shape = shapes.get(name, best.get(name, None if spec.shape is None else own))
        sides = [side for side in shape or () if isinstance(side, int)]
        if shape is None or len(sides) != len(shape):
            raise InputError(f"The input {name!r}, {spec}, is dynamic. Give --shapes or --samples.")
        if spec.dtype.kind == "O":
            raise InputError(f"The input {name!r} takes strings. Give --samples.")
        # Ones are valid as token numbers, indices and masks alike.
        values = noise.standard_normal(sides) if "float" in spec.dtype.name else np.ones(sides)
        inputs[name] = np.asarray(values.clip(*model.contract.values.get(name, _ANY)), spec.dtype)
    return model.checked(fitted(Sample("--shapes", inputs), specs).inputs)
