"""Check that the files beside a report are the ones that passed its gates."""

import argparse
from collections.abc import Sequence
from pathlib import Path

from enginesmith.common.base.errors import InputError, StageError
from enginesmith.tools.cli import flags
from enginesmith.tools.cli.summary import Lines


def add_arguments(parser: argparse.ArgumentParser, _argv: Sequence[str]) -> None:
    add = parser.add_argument
    add("report", type=Path, metavar="STEM.report.json")
    add("files", type=Path, nargs="*", metavar="FILE", help="only these, wherever they are")
    add("--all-gates", action="store_true", help="also fail if a gate was not run")
    flags.add_common(parser)


def execute(args: argparse.Namespace) -> Lines:
    from enginesmith.common.base.digests import FileRecord
    from enginesmith.common.inputs.json_file import read_json_object
    from enginesmith.common.report.report import Report

    stored = read_json_object(args.report)
    report = Report.from_stored(stored, args.report)
    if not report.passed or stored.get("passed") is not True:
        raise StageError(f"{args.report} records a run that failed, so no file is verified by it.")
    if not report.files or not report.gates:
        raise InputError(
            f"{args.report} lists no files or no gates, so there is nothing to verify."
        )
    files = args.files or [args.report.parent / name for name in report.files]
    problems = []
    for file in files:
        if file.name not in report.files:
            problems.append(f"{file} is not in the report")
        elif not file.is_file():
            problems.append(f"{file} is missing")
        elif FileRecord.of(file) != report.files[file.name]:
            problems.append(f"{file} has changed: its SHA-256 is not the report's")
    skipped = {gate.compares: gate.reason for gate in report.gates if gate.status == "not run"}
    problems += [f"{gate} was not run" for gate in skipped if args.all_gates]
    if problems:
        raise StageError(f"Not verified: {'; '.join(problems)}.")
    is_verified = report.heading == "PASSED"
    lines = [f"{'VERIFIED' if is_verified else 'UNCHANGED'} {file}" for file in files]
    lines += ["No gate compared these files with a reference."] * (not is_verified)
    lines += [f"NOT RUN  {gate} ({reason})" for gate, reason in skipped.items()]
    data = {"verified": list(map(str, files)), "not_run": skipped, "gated": is_verified}
    return Lines(lines, data)
