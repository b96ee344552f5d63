"""Convert any ONNX file to INT8, FP8 or BF16, as far as the budget allows."""

import argparse
from collections.abc import Sequence

from enginesmith.common.gates.budgets import EIGHT_BIT_BUDGET
from enginesmith.common.precision.options import QUANTIZED
from enginesmith.tools.cli import narrowing
from enginesmith.tools.cli.summary import Result


def add_arguments(parser: argparse.ArgumentParser, _argv: Sequence[str]) -> None:
    text = "the format for as much as can have it (%(default)s)"
    parser.add_argument("--precision", choices=QUANTIZED, default="int8", help=text)
    narrowing.add_arguments(parser, EIGHT_BIT_BUDGET, has_fp16_fallback=True)


def execute(args: argparse.Namespace) -> Result:
    return narrowing.narrow(args, "quantize", args.precision)
