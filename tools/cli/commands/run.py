"""Run an ONNX file or an engine on your own files, and write results and a picture."""

import argparse

from enginesmith.common.delivery.staging import staged
from enginesmith.tools.cli.summary import Lines


def execute(args: argparse.Namespace) -> Lines:
    with staged(args.output) as staging:
        lines = args.run.execute(args, staging.folder)
        names = sorted(path.name for path in staging.folder.iterdir())
        staging.publish(names)
    files = [str(args.output / name) for name in names]
    return Lines([*lines, *(f"Wrote {file}" for file in files)], {"results": lines, "files": files})
