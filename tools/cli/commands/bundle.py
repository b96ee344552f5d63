"""Write a model repository for a server from a report's verified files."""

import argparse
import shlex
from collections.abc import Sequence
from pathlib import Path

from enginesmith.tools.cli import flags
from enginesmith.tools.cli.summary import Lines


def add_arguments(parser: argparse.ArgumentParser, _argv: Sequence[str]) -> None:
    servers = parser.add_subparsers(required=True, metavar="SERVER")
    triton = servers.add_parser("triton", help="Triton Inference Server", allow_abbrev=False)
    add = triton.add_argument
    add("report", type=Path, metavar="STEM.report.json")
    add("-o", "--output", type=Path, required=True, metavar="REPOSITORY")
    add(
        "--backend",
        choices=("auto", "tensorrt", "onnxruntime", "python"),
        default="auto",
        help="auto is the first of the others that has a file to serve",
    )
    add("--device", choices=("cpu", "cuda"), help="by default a GPU, if the server has one")
    add("--name", help="the model's name on the server; by default the stem")
    add("--model-version", type=int, default=1, metavar="N", help="(%(default)s)")
    flags.add_common(triton)


def execute(args: argparse.Namespace) -> Lines:
    from enginesmith.runtime.triton.bundle import BundleOptions, write_bundle

    options = BundleOptions(args.name, args.backend, args.device, args.model_version)
    served, notes = write_bundle(args.report, args.output, options)
    batches = f", in batches of up to {served.max_batch}" if served.max_batch else ""
    lines = [
        *notes,
        f"Wrote {args.output / served.name}: {served.file} for the "
        f"{served.backend} back end{batches}",
        f"Serve it with: tritonserver --model-repository={shlex.quote(str(args.output))}"
        + "".join(f" {flag}" for flag in served.server_flags),
    ]
    data = {"name": served.name, "backend": served.backend, "file": served.file, "notes": notes}
    return Lines(lines, data | {"max_batch_size": served.max_batch})
