"""Show what changed from one report to another: contract, errors, plan and memory."""

import argparse
import dataclasses
from collections.abc import Sequence
from pathlib import Path

from enginesmith.models.pipeline.command import not_negative
from enginesmith.tools.cli import flags
from enginesmith.tools.cli.summary import Lines


def add_arguments(parser: argparse.ArgumentParser, _argv: Sequence[str]) -> None:
    add = parser.add_argument
    add("old", type=Path, metavar="OLD.report.json")
    add("new", type=Path, metavar="NEW.report.json")
    add("--fail-on-regression", action="store_true", help="exit 1 if anything is worse")
    text = "the share by which an error or a size may grow (%(default)s)"
    add("--tolerance", type=not_negative, default=0.1, help=text)
    flags.add_common(parser)


def execute(args: argparse.Namespace) -> Lines:
    from enginesmith.common.report.changes import changes
    from enginesmith.runtime.verified import FileSet

    old, new = (FileSet.read(path, must_pass=False) for path in (args.old, args.new))
    was, now = old.parts, new.parts
    contracts = {n: (was[n].contract(), now[n].contract()) for n in was if n in now}
    found = changes(old.report, new.report, contracts, args.tolerance)
    count = sum(change.is_regression for change in found)
    lines = [f"{'WORSE' if c.is_regression else '':6}{c.topic:9}{c.text}" for c in found]
    lines.append(
        f"{count or 'No'} regression{'s' if count > 1 else ''}." if found else "Nothing changed."
    )
    data = {"changes": list(map(dataclasses.asdict, found)), "regressions": count}
    return Lines(lines, data, exit_status=int(args.fail_on_regression and count > 0))
