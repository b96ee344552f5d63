"""What share of like inputs some samples prove to be within the limits."""

import hashlib
import math
from collections.abc import Collection, Sequence

import numpy as np

from enginesmith.common.base.arrays import Arrays, Sample, as_bytes
from enginesmith.common.gates.inputs.roles import Roles, extremes

_DOUBT = 0.05
_LEAST_STATED = 0.5  # A lower bound says nothing that a user could act on.
# Samples this alike count as one. Counting too few is the safe side.
_SAME_COLOURS, _SAME_SIGNAL = 0.7, 0.9
_BINS, _MOST_VALUES, _FEWEST_VALUES = 6, 4096, 32


def digest(inputs: Arrays) -> bytes:
    return hashlib.sha256(b"".join(map(as_bytes, inputs.values()))).digest()


def proven_share(samples: Sequence[Sample], used: Collection[Sample] = ()) -> float | None:
    """With 95 % confidence, given that all passed. Those that were `used` made the file."""
    if _bound(len(samples) - len(used)) < _LEAST_STATED:
        return None
    groups = _groups(samples)
    tainted = {group for sample, group in zip(samples, groups, strict=True) if sample in used}
    share = _bound(len(set(groups) - tainted))
    return share if share >= _LEAST_STATED else None


def _bound(count: int) -> float:
    """Clopper and Pearson's, for so many passes and no miss."""
    return math.floor(100 * _DOUBT ** (1 / count)) / 100 if count else 0.0


def _groups(samples: Sequence[Sample]) -> list[int]:
    """Copies, crops of one photo and neighbouring frames get one number."""
    from scipy.sparse.csgraph import connected_components  # Slow, and few runs get here

    roles, digests = Roles.of(samples), np.array([digest(s.inputs).hex() for s in samples])
    alike = digests[:, None] == digests
    for name, axis in roles.images.items():
        ends = extremes(samples, name, axis)
        colours = np.array([_colours(sample.inputs[name], axis, *ends) for sample in samples])
        alike |= colours @ colours.T > _SAME_COLOURS
    for name in roles.signals:
        if (count := min(s.inputs[name].size for s in samples)) >= _FEWEST_VALUES:
            step = math.ceil(count / _MOST_VALUES)
            rows = np.array([s.inputs[name].ravel()[:count:step] for s in samples], np.float64)
            with np.errstate(all="ignore"):
                alike |= np.corrcoef(rows) > _SAME_SIGNAL
    return connected_components(alike, directed=False)[1].tolist()


def _colours(image: np.ndarray, axis: int, low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """The root of its histogram, so that a product of two is their overlap."""
    unit = np.moveaxis((image - low) / np.maximum(high - low, 1e-30), axis, -1)
    pixels = np.nan_to_num(unit.reshape(-1, image.shape[axis]))
    some = pixels[:: math.ceil(len(pixels) / _MOST_VALUES)]
    counts = np.histogramdd(some, _BINS, [(0, 1)] * some.shape[1])[0].ravel()
    return np.sqrt(counts / max(counts.sum(), 1))
