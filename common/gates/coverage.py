"""Sees to it that every output is judged."""

import dataclasses
import math
from collections import UserDict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from enginesmith.common.gates.gate import Case
from enginesmith.common.gates.metrics import Comparison, Metric, worst_output


@dataclass(frozen=True)
class Criteria:
    """A gate's own metrics, and the name and limit of the one for outputs that those leave out."""

    metrics: Sequence[Metric]
    default: Metric | None = None
    rounds: bool = True  # False for a file that is FP32 throughout

    def covering(self, cases: Sequence[Case]) -> tuple[list[Metric], list[str]]:
        """The metrics to judge by, and the outputs that only the default reads."""
        unread = dict.fromkeys(cases[0].expected) if self.default else {}
        for case in cases:
            if unread:
                watched = _Watched(case.expected)
                sample = case.sample
                comparison = Comparison(sample.inputs, case.expected, watched, sample.labels)
                for metric in (metric for metric in self.metrics if metric.limit < math.inf):
                    metric.measure(comparison)
                unread = {name: None for name in unread if name not in watched.read}
        if not unread or not self.default:
            return list(self.metrics), []

        def measure(c: Comparison) -> float:
            rest = {name: array for name, array in c.reference.items() if name in unread}
            return worst_output(dataclasses.replace(c, reference=rest))

        return [*self.metrics, dataclasses.replace(self.default, measure=measure)], list(unread)


class _Watched(UserDict[str, np.ndarray]):
    def __init__(self, outputs: Mapping[str, np.ndarray]) -> None:
        super().__init__(outputs)
        self.read: set[str] = set()

    def __getitem__(self, name: str) -> np.ndarray:
        self.read.add(name)
        return super().__getitem__(name)
