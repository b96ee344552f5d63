"""Inputs that users' samples lack and production has."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from enginesmith.common.base.arrays import Arrays, Sample, is_float
from enginesmith.common.gates.inputs.roles import Roles, extremes, feature_axis
from enginesmith.common.gates.inputs.values import unreached_ranges


def probes(samples: Sequence[Sample]) -> list[Sample]:
    """Those that apply to these inputs, the most telling first."""
    first, roles = samples[0].inputs, Roles.of(samples)
    # A feature is taken to its own ends, and not to another's.
    axes = roles.images | {n: feature_axis(samples, n) for n in roles.signals}
    ends = {name: extremes(samples, name, axis) for name, axis in axes.items()}

    def each(change: Callable[[np.ndarray, np.ndarray, np.ndarray], object]) -> dict[str, object]:
        return {name: change(first[name].astype(np.float64), *ends[name]) for name in ends}

    def row_means(array: np.ndarray, low: np.ndarray, high: np.ndarray) -> np.ndarray:
        means = np.nan_to_num(array).mean(axis=-1, keepdims=True) if array.ndim else array
        return means.clip(low, high)

    changes: dict[str, Mapping[str, object]] = {
        "zeros": dict.fromkeys([*ends, *roles.tokens], 0),
        "full padding": {name: 0 for name, real in roles.masks.items() if real},
        # Those of PyTorch's kind are not filled: its own layers then give NaN, or not, by kernel.
        "no padding": {name: 0 for name, real in roles.masks.items() if not real},
        "saturated values": each(lambda x, low, high: np.where(x > (low + high) / 2, high, low)),
        "the largest value everywhere": each(lambda _x, _low, high: high),
        "constant rows": each(row_means) | {name: first[name][..., :1] for name in roles.tokens},
        "the smallest value everywhere": each(lambda _x, low, _high: low),
    }
    if known := unreached_ranges(samples):  # The samples are all dim, and a camera is not.
        middles = {name: np.mean(ends[name], axis=0) for name in known}
        changes["the top of the known range"] = {name: high for name, (_, high) in known.items()}
        changes["both ends of the known range"] = {
            name: np.where(first[name] > middles[name], high, low)
            for name, (low, high) in known.items()
        }
    if len(ends) > 1:  # One sensor may be dark while the others are not.
        changes |= {f"zeros in {name}": {name: 0} for name in ends}
    found: list[Sample] = []
    for name, changed in changes.items():
        inputs = {
            key: np.full(array.shape, changed[key], array.dtype) if key in changed else array
            for key, array in first.items()
        }
        if not any(_equal(inputs, other.inputs) for other in (samples[0], *found)):
            found.append(Sample(name, inputs))
    return found


def _equal(first: Arrays, second: Arrays) -> bool:
    return all(
        np.array_equal(array, second[name], equal_nan=is_float(array))
        for name, array in first.items()
    )
