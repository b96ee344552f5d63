"""Flags that several commands share."""

import argparse
from pathlib import Path

from enginesmith.common.gates.budgets import FP16_BUDGET
from enginesmith.common.precision.options import Fp16Options
from enginesmith.models.pipeline.command import PATHS, not_negative


def add_common(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("output on the screen").add_argument
    add(
        "-v",
        "--verbose",
        action="store_true",
        default=argparse.SUPPRESS,
        help="show tracebacks and the libraries' logs",
    )
    try:
        add("-q", "--quiet", action="store_true", help="show no progress")
    except argparse.ArgumentError:  # A script that we replace has a -q of its own.
        add("--quiet", action="store_true", help="show no progress")
    add("--json", action="store_true", help="print the result as JSON")


def add_samples(parser: argparse.ArgumentParser, required: bool = True) -> None:
    text = ".npz files keyed by input name, folders of them, or Polygraphy's input JSON"
    parser.add_argument("--samples", **PATHS, required=required, help=text)
    parser.set_defaults(samples=None)


def add_budget(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--budget",
        type=not_negative,
        default=FP16_BUDGET,
        help="the largest relative L2 error of any output on any sample (%(default)s)",
    )


def add_fp16(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("FP16").add_argument
    add("--plan", type=Path, help="apply this saved plan (or report) in place of searching")
    add(
        "--keep-fp32",
        action="append",
        default=[],
        metavar="PATTERN",
        help="pin the nodes whose name, operator or module matches this glob; repeatable",
    )
    add(
        "--strategy",
        choices=("measured", "blocklist"),
        default="measured",
        help="blocklist converts with onnxconverter-common, under the same gate",
    )
    add("--min-share", type=float, metavar="0..1", help="the least share of multiply-adds in FP16")


def fp16_options(args: argparse.Namespace) -> Fp16Options:
    return Fp16Options(args.strategy, args.plan, tuple(args.keep_fp32), args.min_share)
