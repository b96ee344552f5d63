"""Check that the files beside a report are the ones that passed its gates."""

import argparse

from enginesmith.common.base.errors import StageError
from enginesmith.runtime.verified import FileSet
from enginesmith.tools.cli.summary import Lines


def execute(args: argparse.Namespace) -> Lines:
    listed = FileSet.read(args.report)
    files, report, never_ran = args.files or listed.files, listed.report, listed.never_ran()
    skipped = {gate.compares: gate.reason for gate in report.gates if gate.status == "not run"}
    unrun = [f"{gate} was not run" for gate in never_ran if args.all_gates]
    if problems := listed.problems(files) + unrun:
        raise StageError(f"Not verified: {'; '.join(problems)}.")
    is_verified = report.is_gated
    unproven = {
        name
        for part in report.parts.values()
        if any((gate.name, gate.status) == ("engine", "not run") for gate in part.gates)
        for name in part.named("engine")
    }
    lines = []
    for file in files:
        places = report.places_of(file.name)
        has_passed = is_verified and bool(places or file.name not in unproven)
        lines.append(f"{'VERIFIED' if has_passed else 'UNCHANGED'} {file}")
        lines += [f"           passed on {place}" for place in places]
    lines += [] if is_verified else ["No gate compared these files with a reference."]
    lines += [f"NOT RUN  {gate} ({reason})" for gate, reason in never_ran.items()]
    data = {"verified": list(map(str, files)), "not_run": skipped, "gated": is_verified}
    return Lines(lines, data | {"never_ran": never_ran})
