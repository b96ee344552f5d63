"""Convert any ONNX file to FP16, keeping in FP32 the least that the budget needs."""

import argparse
from collections.abc import Sequence

from enginesmith.common.gates.budgets import FP16_BUDGET
from enginesmith.tools.cli import narrowing
from enginesmith.tools.cli.summary import Result


def add_arguments(parser: argparse.ArgumentParser, _argv: Sequence[str]) -> None:
    narrowing.add_arguments(parser, FP16_BUDGET, has_fp16_fallback=False)


def execute(args: argparse.Namespace) -> Result:
    return narrowing.narrow(args, "fp16", "fp16")
