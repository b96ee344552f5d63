"""A metric on the samples' labels."""

import math
from dataclasses import dataclass

import numpy as np

from enginesmith.common.base.errors import InputError
from enginesmith.common.gates.metrics import Comparison, Metric


def accuracy_drop(limit: float, output: str | None = None) -> Metric:
    """By how many percentage points top-1 accuracy may fall, over all the labelled samples.

    A label is a class's index. The scores are `output`, by default the first one, with the classes
    on its last axis, or on axis 1 as in a segmentation.
    """
    return Metric("accuracy_drop", limit, AccuracyDrop(output), "%", pooled=True)


@dataclass(frozen=True)
class AccuracyDrop:
    output: str | None

    def __call__(self, c: Comparison) -> float:
        if c.labels is None:
            return math.nan
        name = self.output or next(iter(c.reference))
        if name not in c.reference:
            has = ", ".join(c.reference)
            raise InputError(f"accuracy_drop: no output is {name!r}; there are {has}.")
        shape, labels = c.reference[name].shape, np.squeeze(c.labels)
        axes = [a for a in (len(shape) - 1, 1) if 0 <= a < len(shape) and shape[a] > 1]
        fitting = (a for a in axes if _squeezed(shape[:a] + shape[a + 1 :]) == labels.shape)
        if (axis := next(fitting, None)) is None or labels.dtype.kind not in "iu":
            raise InputError(
                f"accuracy_drop needs a class's index for each row of {name!r}, which has the "
                f"shape {shape}. The labels are {c.labels.dtype} {c.labels.shape}."
            )
        if labels.max(initial=0) >= shape[axis] and not (labels < shape[axis]).any():
            raise InputError(
                f"The label {labels.max()} is past the {shape[axis]} classes of {name!r}."
            )
        answers = (side[name].argmax(axis).squeeze() for side in (c.reference, c.candidate))
        before, after = (np.mean(given == labels) for given in answers)
        return 100 * float(before - after)


def _squeezed(shape: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(side for side in shape if side != 1)
