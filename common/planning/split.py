"""Splits the samples, once and before any is run: some plan, and the others only judge."""

from collections.abc import Sequence
from dataclasses import dataclass

from enginesmith.common.base.arrays import Sample, is_float
from enginesmith.common.gates.inputs.independence import digest
from enginesmith.common.runners.survey import peak

_HELD_OUT = 4  # One sample in this many. They are the last, since neighbours are often alike.
_STANDS_OUT = 2  # Times the others' largest value. No plan from them could be expected to hold it.


@dataclass(frozen=True)
class Split:
    planning: Sequence[Sample]
    judging: Sequence[Sample]
    is_blind: bool  # Whether no sample was placed by its values, as a proven share requires


def split(samples: Sequence[Sample]) -> Split:
    """Copies of a sample count once, so that none lies on both sides."""
    distinct: dict[bytes, Sample] = {}
    for sample in samples:
        distinct.setdefault(digest(sample.inputs), sample)
    every = list(distinct.values())
    count = max(len(every) - max(len(every) // _HELD_OUT, 1), 1)
    peaks = [{n: peak(a) for n, a in sample.inputs.items() if is_float(a)} for sample in every]
    largest = {name: max(each[name] for each in peaks[:count]) for name in peaks[0]}
    judging = [
        sample
        for sample, own in zip(every[count:], peaks[count:], strict=True)
        if all(own[name] <= _STANDS_OUT * largest[name] for name in own)
    ]
    planning = [sample for sample in every if sample not in judging]
    return Split(planning, judging, len(planning) == count)
