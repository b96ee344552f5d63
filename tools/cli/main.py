"""Turns PyTorch models into verified ONNX, FP16 ONNX and TensorRT files."""

import argparse
import os
import re
import shlex
import signal
import sys
import traceback
from collections.abc import Sequence
from pathlib import Path
from types import FrameType

from enginesmith.common.base.errors import EnginesmithError
from enginesmith.common.base.paths import enter_users_folder
from enginesmith.common.report.failure import GateError
from enginesmith.tools.cli import bench, build, check, doctor, export, fp16, run, verify
from enginesmith.tools.cli.console import Terminal
from enginesmith.tools.cli.summary import show

_COMMANDS = (export, fp16, check, build, verify, run, bench, doctor)
_INTERRUPTED = 130


def parser_for(argv: Sequence[str]) -> argparse.ArgumentParser:
    """Each command's module adds its flags. None imports a heavy library before it runs."""
    parser = argparse.ArgumentParser(prog="enginesmith", description=__doc__, allow_abbrev=False)
    parser.add_argument("-v", "--verbose", action="store_true", help="show tracebacks and logs")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for module in _COMMANDS:
        name = module.__name__.rpartition(".")[2]
        command = commands.add_parser(
            name, help=module.__doc__, description=module.__doc__, allow_abbrev=False
        )
        command.set_defaults(execute=module.execute)
        module.add_arguments(command, argv)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    """Returns 0 if done and no gate failed, 1 if a gate or a stage failed, 2 for bad input."""
    argv = sys.argv[1:] if argv is None else argv
    # ONNX Runtime sends usage events to its makers unless it is told not to.
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")
    enter_users_folder()
    args = parser_for(argv).parse_args(argv)
    # Bazel makes its files' paths absolute, and a page that held them would vary.
    here = re.compile(rf"(^|=){re.escape(str(Path.cwd()))}/(?=.*\.runfiles/)")
    args.command_line = shlex.join(["enginesmith", *(here.sub(r"\1", word) for word in argv)])
    previous = signal.signal(signal.SIGTERM, _interrupt)
    try:
        with Terminal(args.verbose, args.quiet):
            result = args.execute(args)
        show(result, args)
    except KeyboardInterrupt:
        print("Interrupted. Earlier results are unchanged.", file=sys.stderr)
        return _INTERRUPTED
    except Exception as error:
        if isinstance(error, GateError):
            show(error.report, args)
        if args.verbose:
            traceback.print_exc()
        known = isinstance(error, EnginesmithError)
        print(f"error: {error if known else _unexpected(error)}", file=sys.stderr)
        return getattr(error, "exit_status", 1)
    finally:
        signal.signal(signal.SIGTERM, previous)
    return 0


def _interrupt(_number: int, _frame: FrameType | None) -> None:
    raise KeyboardInterrupt


def _unexpected(error: Exception) -> str:
    if isinstance(error, MemoryError):
        return "The machine ran out of memory. Use smaller inputs or fewer samples."
    return f"Unexpected {type(error).__name__}: {str(error)[:300]}. Run again with -v to see where."


if __name__ == "__main__":
    sys.exit(main())
