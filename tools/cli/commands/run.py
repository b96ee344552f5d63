"""Run an ONNX file or an engine on your own files, and write results and a picture."""

import argparse
from collections.abc import Sequence
from pathlib import Path

from enginesmith.common.base.errors import StageError
from enginesmith.common.delivery.staging import staged
from enginesmith.tools.cli import flags
from enginesmith.tools.cli.models import model_parsers
from enginesmith.tools.cli.summary import Lines

_OUT = Path("out/run")


def add_arguments(parser: argparse.ArgumentParser, argv: Sequence[str]) -> None:
    for choice, model in model_parsers(parser, argv, "run"):
        choice.add_argument(
            "artifact", type=Path, metavar="ARTIFACT", help=".onnx, .engine or .report.json"
        )
        model.run.add_arguments(choice)
        choice.set_defaults(run=model.run)
        choice.add_argument("-o", "--output", type=Path, default=_OUT, help=f"a folder ({_OUT})")
        flags.add_common(choice)


def execute(args: argparse.Namespace) -> Lines:
    with staged(args.output) as staging:
        try:
            lines = args.run.execute(args, staging.folder)
            names = sorted(path.name for path in staging.folder.iterdir())
            staging.publish(names)
        except OSError as error:
            raise StageError(
                f"Cannot write to {args.output}: {error.strerror or error}."
            ) from error
    files = [str(args.output / name) for name in names]
    return Lines([*lines, *(f"Wrote {file}" for file in files)], {"results": lines, "files": files})
