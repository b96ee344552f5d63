"""Measure the latency and memory of an ONNX file or an engine."""

import argparse
import dataclasses
from collections.abc import Sequence
from pathlib import Path

from enginesmith.common.base.errors import InputError
from enginesmith.tools.cli import engine_flags, flags
from enginesmith.tools.cli.summary import Lines


def add_arguments(parser: argparse.ArgumentParser, _argv: Sequence[str]) -> None:
    add = parser.add_argument
    add("artifact", type=Path, metavar="ARTIFACT", help=".onnx or .engine")
    flags.add_samples(parser, or_random=False)
    add(
        "--shapes",
        type=engine_flags.shapes,
        default={},
        metavar="NAME:1x3x224x224,...",
        help="of dynamic inputs",
    )
    add("--runs", type=int, default=50, help="timed runs (%(default)s)")
    add("--warm-up", type=int, default=5, help="runs before those (%(default)s)")
    add(
        "--device",
        choices=("cpu", "cuda"),
        help="for an ONNX file; by default CUDA if a GPU is seen",
    )
    engine_flags.add_backend(parser)
    flags.add_common(parser)


def execute(args: argparse.Namespace) -> Lines:
    from enginesmith.common.report.report import megabytes
    from enginesmith.trt import timing
    from enginesmith.trt.engine_file import is_engine

    if args.runs < 1 or args.warm_up < 0:
        raise InputError("--runs must be at least 1, and --warm-up at least 0.")
    workload = timing.Workload(args.samples or (), args.shapes, args.warm_up, args.runs)
    if is_engine(args.artifact):
        if args.device:
            raise InputError("--device is for an ONNX file; an engine runs on the GPU.")
        result = timing.time_engine(args.artifact, workload, args.backend)
    elif args.backend != "auto":
        raise InputError("--backend is for an engine; an ONNX file runs in ONNX Runtime.")
    else:
        result = timing.time_onnx(args.artifact, workload, args.device)
    lines = [
        f"{args.artifact.name} on {result.where}: {args.runs} runs after {args.warm_up} to warm up",
        f"latency: median {result.median_ms:.3f} ms, p99 {result.p99_ms:.3f} ms, copies included",
        f"throughput: {result.runs_per_second:.4g} runs per second, one at a time",
        f"{result.memory_kind}: {megabytes(result.memory_bytes)}",
    ]
    return Lines(lines, dataclasses.asdict(result))
