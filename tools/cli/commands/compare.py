"""Show what changed from one report to another: contract, errors, plan and memory."""

import argparse
import dataclasses

from enginesmith.common.report.changes import changes
from enginesmith.runtime.verified import FileSet
from enginesmith.tools.cli.summary import Lines


def execute(args: argparse.Namespace) -> Lines:
    old, new = (FileSet.read(path, must_pass=False) for path in (args.old, args.new))
    was, now = old.parts, new.parts
    contracts = {n: (was[n].contract(), now[n].contract()) for n in was if n in now}
    found = list(changes(old.report, new.report, contracts, args.tolerance))
    count = sum(change.is_regression for change in found)
    lines = [f"{'WORSE' if c.is_regression else '':6}{c.topic:9}{c.text}" for c in found]
    total = f"{count or 'No'} regression{'s' if count > 1 else ''}."
    lines.append(total if found else "Nothing changed.")
    data = {"changes": list(map(dataclasses.asdict, found)), "regressions": count}
    return Lines(lines, data, exit_status=int(args.fail_on_regression and count > 0))
