"""Run an ONNX file or an engine on your own files, and write results and a picture."""

import argparse
from collections.abc import Sequence
from pathlib import Path

from enginesmith.common.errors import StageError
from enginesmith.common.staging import staged
from enginesmith.tools.cli import flags
from enginesmith.tools.cli.models import model_parsers
from enginesmith.tools.cli.summary import Lines


def add_arguments(parser: argparse.ArgumentParser, argv: Sequence[str]) -> None:
    for choice, model in model_parsers(parser, argv, "run"):
        choice.add_argument("artifact", type=Path, metavar="ARTIFACT", help=".onnx or .engine")
        model.add_run_arguments(choice)
        choice.add_argument(
            "-o",
            "--output",
            type=Path,
            default=Path("out/run"),
            metavar="DIR",
            help="(%(default)s)",
        )
        flags.add_common(choice)


def execute(args: argparse.Namespace) -> Lines:
    with staged(args.output) as staging:
        try:
            lines = args.model_command.run(args, staging.folder)
            names = sorted(path.name for path in staging.folder.iterdir())
            staging.publish(names)
        except OSError as error:
            raise StageError(
                f"Cannot write to {args.output}: {error.strerror or error}."
            ) from error
    files = [str(args.output / name) for name in names]
    return Lines([*lines, *(f"Wrote {file}" for file in files)], {"results": lines, "files": files})
