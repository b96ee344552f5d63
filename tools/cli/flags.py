"""Flags that several commands share."""

import argparse
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from enginesmith.common.base.errors import InputError
from enginesmith.common.gates.budgets import FP16_BUDGET
from enginesmith.common.precision.options import Fp16Options
from enginesmith.models.pipeline.command import not_negative

if TYPE_CHECKING:
    from enginesmith.common.base.arrays import Sample
    from enginesmith.common.gates.coverage import Criteria
    from enginesmith.common.graph.contract import Contract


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


def add_samples(parser: argparse.ArgumentParser, or_random: bool = True) -> None:
    add = parser.add_mutually_exclusive_group().add_argument
    text = ".npz files keyed by input name, folders of them, or Polygraphy's input JSON"
    add("--samples", type=Path, nargs="+", action="extend", help=text)
    if or_random:
        text = "use N (4) samples of seeded noise, which are no evidence about real inputs"
        add("--random-samples", type=int, nargs="?", const=4, metavar="N", help=text)


def samples(args: argparse.Namespace, contract: "Contract") -> "list[Sample]":
    from enginesmith.common.inputs.random_samples import random_samples
    from enginesmith.common.inputs.samples import read_samples

    if args.random_samples is not None:
        usual = {axis: sizes[1] for axis, sizes in contract.axes.items()}
        return random_samples(contract.inputs, usual, args.random_samples)
    try:
        return read_samples(args.samples or (), contract.inputs)
    except InputError as error:
        if args.samples:
            raise
        raise InputError(f"{error}\nFor a first try without any, give --random-samples.") from error


def add_vectors(add: Callable[..., object]) -> None:
    text = "the samples to store as test vectors: globs of their names, all or none (the first few)"
    add("--vectors", nargs="+", action="extend", default=[], metavar="NAME", help=text)


def add_budget(parser: argparse.ArgumentParser, usual: float = FP16_BUDGET) -> None:
    add = parser.add_argument
    text = "the largest relative L2 error of any output on any sample (%(default)s)"
    add("--budget", type=not_negative, default=usual, help=text)
    text = "also limit the fall of top-1 accuracy on the samples' `labels`"
    add("--max-accuracy-drop", type=not_negative, metavar="PERCENT", help=text)


def criteria(args: argparse.Namespace, samples: "Sequence[Sample]") -> "Criteria":
    from enginesmith.common.gates.accuracy import accuracy_drop
    from enginesmith.common.gates.coverage import Criteria
    from enginesmith.common.gates.metrics import relative_error

    if args.max_accuracy_drop is None:
        return Criteria([relative_error(args.budget)])
    if all(sample.labels is None for sample in samples):
        raise InputError(
            "--max-accuracy-drop needs samples with their right classes, saved as labels=... "
            "beside the inputs."
        )
    return Criteria([relative_error(args.budget), accuracy_drop(args.max_accuracy_drop)])


def add_planning(parser: argparse.ArgumentParser, has_fp16_fallback: bool) -> None:
    add = parser.add_argument_group("precision").add_argument
    add("--plan", type=Path, help="apply this saved plan (or report) in place of searching")
    add(
        "--keep-fp32",
        action="append",
        default=[],
        metavar="PATTERN",
        help="pin the nodes whose name, operator or module matches this glob; repeatable",
    )
    parser.set_defaults(keep_fp16=[])
    if has_fp16_fallback:
        text = "the same, for nodes that get no INT8, FP8 or BF16"
        add("--keep-fp16", action="append", metavar="PATTERN", help=text)
    add(
        "--strategy",
        choices=("measured", "blocklist"),
        default="measured",
        help="blocklist converts with onnxconverter-common, under the same gate",
    )
    add("--min-share", type=float, metavar="0..1", help="of the multiply-adds, in that format")


def fp16_options(args: argparse.Namespace) -> Fp16Options:
    kept, halved = tuple(args.keep_fp32), tuple(args.keep_fp16)
    return Fp16Options(args.strategy, args.plan, kept, args.min_share, halved)
