"""Measure each file's accuracy on labelled data, beside the FP32 graph's."""

import argparse

from enginesmith.common.base.errors import InputError
from enginesmith.common.evaluation.accuracy import Data
from enginesmith.models.load import kinds
from enginesmith.models.pipeline.vision import accuracy
from enginesmith.runtime.verified import FileSet, enter_gate
from enginesmith.tools.cli.summary import Lines


def execute(args: argparse.Namespace) -> Lines:
    if not args.data.exists():
        raise InputError(f"--data {args.data} does not exist.")
    if args.images and args.data.suffix.lower() != ".json":
        raise InputError(f"--images is for COCO's JSON, and {args.data} says where its own are.")
    if unknown := dict(args.limit).keys() - accuracy.LIMITS:
        raise InputError(f"--limit {min(unknown)}: the limits are {', '.join(accuracy.LIMITS)}.")
    files, skipped = FileSet.whole_at(args.report), dict[str, str]()
    models = accuracy.opened(files, kinds(), skipped)
    each = accuracy.measured(models, Data(args.data, args.images), accuracy.accuracy_of)
    rows, gate = accuracy.judged(each, dict(args.limit))
    width = max(len(row["file"]) for row in rows)
    lines = [f"On {rows[0]['images']} images:"] + [
        "{file:{width}}  {measure:14} {value:.4f}".format(width=width, **row)
        + ("" if row["role"] == "fp32" else "  loss {loss:+.4f}  in {run_by}".format(**row))
        for row in rows
    ]
    lines += [f"NOT RUN  {name} ({reason})" for name, reason in skipped.items()]
    lines += [f"{gate.status.upper()}  {'; '.join(map(str, gate.figures))}"] if gate else []
    if files.is_writable:
        with files.updating() as report:
            report.tables["accuracy"] = rows
            if gate:
                enter_gate(report, gate)
        lines.append(f"Entered in {files.path}")
    else:
        lines.append(f"{files.path} is read-only, so it is unchanged.")
    data = {"accuracy": rows, "not_run": skipped, "passed": not gate or gate.status == "passed"}
    return Lines(lines, data, exit_status=int(not data["passed"]))
