"""Measure the latency and memory of an ONNX file, an engine, or a report's best file."""

import argparse
import dataclasses
from pathlib import Path

from enginesmith.common.base.arrays import Arrays
from enginesmith.common.base.errors import InputError
from enginesmith.common.graph.files import load_model
from enginesmith.common.report.kernels import KernelCount, megabytes
from enginesmith.models.load import kinds
from enginesmith.runtime.kinds import IMX_KEY
from enginesmith.runtime.load import is_report, open_model
from enginesmith.runtime.model import Model
from enginesmith.runtime.timing import time_model, timed_inputs
from enginesmith.runtime.verified import FileSet
from enginesmith.tools.cli.summary import Lines
from enginesmith.trt.build import kernels_of
from enginesmith.trt.counting import counted
from enginesmith.trt.engine_file import is_engine
from enginesmith.trt.profiles import spelled


def execute(args: argparse.Namespace) -> Lines:
    if args.runs < 1 or args.warm_up < 0:
        raise InputError("--runs must be at least 1, and --warm-up at least 0.")
    if args.backend != "auto" and not (is_engine(args.artifact) or is_report(args.artifact)):
        raise InputError("--backend is for an engine; an ONNX file runs in ONNX Runtime.")
    with open_model(args.artifact, args.device, args.backend, kinds()) as model:
        if not model.graphs:
            return _timed(args, "", model)
        if args.samples or args.shapes:
            raise InputError("--samples and --shapes are for one graph. Give that graph's file.")
        each = {name: _timed(args, name, graph) for name, graph in model.graphs.items()}
    lines = [line for found in each.values() for line in found.lines]
    return Lines(lines, {"graphs": {name: found.data for name, found in each.items()}})


def _timed(args: argparse.Namespace, name: str, model: Model) -> Lines:
    model.holds_to_ranges = False
    inputs = timed_inputs(model, args.samples or (), args.shapes)
    found = time_model(model, inputs, args.warm_up, args.runs)
    subject, count = _kernels(_engines_graph(args.artifact, name, model), model, inputs)
    shapes = ", ".join(f"{name} {spelled(tuple(shape))}" for name, shape in found.shapes.items())
    others = {"without copies": found.without_copies_ms, "as a CUDA graph": found.cuda_graph_ms}
    lines = [
        *found.notes,
        f"{found.file} on {found.where}: {args.runs} runs after {args.warm_up} to warm up",
        f"inputs: {shapes or 'those that trtexec chose'}",
        f"latency: median {found.median_ms:.3f} ms, p99 {found.p99_ms:.3f} ms, copies included",
        *(f"  {how}: median {ms:.3f} ms" for how, ms in others.items() if ms is not None),
        f"throughput: {found.runs_per_second:.4g} runs per second, one at a time",
        f"{found.memory_kind}: {megabytes(found.memory_bytes)}",
    ]
    if found.gpu_memory_bytes is not None:
        lines.append(f"GPU memory: {megabytes(found.gpu_memory_bytes)}")
    if subject:
        lines += [f"{subject}: {count.sentence() if count else 'its kernels were not counted'}"]
        lines += count.table() if count else ()
    kernels = dataclasses.asdict(count) if count else None
    return Lines(lines, dataclasses.asdict(found) | {"kernels": kernels})


def _kernels(graph: Path | None, model: Model, inputs: Arrays) -> tuple[str, KernelCount | None]:
    """What was counted, and its count: the engine that ran, or else one that is built for this."""
    if model.session.tensorrt:
        layers, times = model.session.profiled(inputs)
        return model.path.name, counted(layers, load_model(graph) if graph else None, times)
    if graph is None:
        return "", None
    shapes = {name: array.shape for name, array in inputs.items()}
    return f"{graph.name} as an engine of TensorRT-RTX", kernels_of(graph, shapes)


def _engines_graph(artifact: Path, name: str, model: Model) -> Path | None:
    """The one that an engine is, or would be, built from."""
    if is_report(artifact):
        files = FileSet.read(artifact).parts[name]
        graphs = [files.narrow, files.fp32]
    else:
        graphs = [None if model.session.tensorrt else artifact]
    found = next((graph for graph in graphs if graph and graph.exists()), None)
    return None if IMX_KEY in model.metadata else found
