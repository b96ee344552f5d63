"""What several commands make of their parsed flags."""

import argparse
from collections.abc import Sequence

from enginesmith.common.base.arrays import Sample
from enginesmith.common.base.errors import InputError
from enginesmith.common.gates.accuracy import accuracy_drop
from enginesmith.common.gates.coverage import Criteria
from enginesmith.common.gates.metrics import relative_error
from enginesmith.common.graph.contract import Contract
from enginesmith.common.inputs.random_samples import random_samples
from enginesmith.common.inputs.samples import read_samples
from enginesmith.common.precision.options import Fp16Options


def samples(args: argparse.Namespace, contract: Contract) -> list[Sample]:
    if args.random_samples is not None:
        usual = {axis: sizes[1] for axis, sizes in contract.axes.items()}
        return random_samples(contract.inputs, usual, args.random_samples)
    try:
        return read_samples(args.samples or (), contract.inputs)
    except InputError as error:
        if args.samples:
            raise
        raise InputError(f"{error}\nFor a first try without any, give --random-samples.") from error


def criteria(args: argparse.Namespace, samples: Sequence[Sample]) -> Criteria:
    if args.max_accuracy_drop is None:
        return Criteria([relative_error(args.budget)])
    if all(sample.labels is None for sample in samples):
        raise InputError(
            "--max-accuracy-drop needs samples with their right classes, saved as labels=... "
            "beside the inputs."
        )
    return Criteria([relative_error(args.budget), accuracy_drop(args.max_accuracy_drop)])


def fp16_options(args: argparse.Namespace) -> Fp16Options:
    return Fp16Options(args.strategy, args.plan, args.keep_fp32, args.min_share, args.keep_fp16)
