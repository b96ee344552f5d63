"""The `enginesmith` command. `parser` has its flags, and `commands` what each command does."""

import argparse
import atexit
import gc
import importlib
import re
import shlex
import signal
import sys
import traceback
from collections.abc import Sequence
from pathlib import Path
from types import FrameType

from enginesmith.common.base import ledger
from enginesmith.common.base.extras import naming_missing_libraries
from enginesmith.common.base.paths import enter_users_folder
from enginesmith.tools.cli import endings
from enginesmith.tools.cli.console import Terminal
from enginesmith.tools.cli.parser import parser_for

_COMMANDS = "enginesmith.tools.cli.commands"
# The files that a command may write. An export itself looks after those that it reuses.
_WRITTEN = re.compile("output|timing_cache|plan|reuse_.*")


def main(argv: Sequence[str] | None = None) -> int:
    """Returns 0 if done and no gate failed, 1 if a gate or a stage failed, 2 for bad input."""
    argv = sys.argv[1:] if argv is None else argv
    atexit.register(gc.freeze)  # With PyTorch loaded, Python's last collections take two seconds.
    gc.set_threshold(50_000, 20, 20)  # Imports and graphs make many objects, and little garbage.
    as_json, verbose = "--json" in argv, False
    previous = signal.signal(signal.SIGTERM, _interrupt)
    with ledger.kept() as files:
        try:
            with naming_missing_libraries():
                args = _parsed(argv)
                verbose = args.verbose
                with Terminal(args.verbose, args.quiet):
                    # Only now, so that a command loads no libraries but its own.
                    command = importlib.import_module(f"{_COMMANDS}.{args.module}")
                    result = command.execute(args)
            return endings.succeeded(result, as_json)
        except KeyboardInterrupt:
            return endings.interrupted(files, as_json)
        except Exception as error:
            if verbose:
                traceback.print_exc()
            return endings.failed(error, as_json)
        finally:
            signal.signal(signal.SIGTERM, previous)


def _parsed(argv: Sequence[str]) -> argparse.Namespace:
    enter_users_folder()
    args = parser_for(argv).parse_args(argv)
    # Bazel makes its files' paths absolute, and a page that held them would vary.
    here = re.compile(rf"(^|=){re.escape(str(Path.cwd()))}/(?=.*\.runfiles/)")
    args.command_line = shlex.join(["enginesmith", *(here.sub(r"\1", word) for word in argv)])
    for name, value in vars(args).items():
        given = [] if _WRITTEN.fullmatch(name) else value if isinstance(value, list) else [value]
        ledger.enter_inputs(*(path for path in given if isinstance(path, Path)))
    return args


def _interrupt(_number: int, _frame: FrameType | None) -> None:
    raise KeyboardInterrupt


if __name__ == "__main__":
    sys.exit(main())
