"""Write a model repository for a server from a report's verified files."""

import argparse
import shlex

from enginesmith.runtime.triton.bundle import write_bundle
from enginesmith.tools.cli.summary import Lines


def execute(args: argparse.Namespace) -> Lines:
    served, notes = write_bundle(
        args.report, args.output, args.name, args.model_version, args.backend, args.device
    )
    batches = f", in batches of up to {served.max_batch}" if served.max_batch else ""
    folder = args.output / served.name
    server = ["tritonserver", f"--model-repository={shlex.quote(str(args.output))}"]
    lines = [
        *notes,
        f"Wrote {folder}: {served.file} for the {served.backend} back end{batches}",
        f"Serve it with: {' '.join([*server, *served.server_flags])}",
    ]
    data = {"name": served.name, "backend": served.backend, "file": served.file, "notes": notes}
    return Lines(lines, data | {"max_batch_size": served.max_batch})
