"""Seeded noise in a graph's shapes, for a first try when there are no real samples."""

from collections.abc import Mapping

import numpy as np

from enginesmith.common.base.arrays import RandomSample, Sample, TensorSpec
from enginesmith.common.base.errors import InputError

MOST_RANDOM_SAMPLES = 1000
_BATCH, _OTHER_AXIS = 1, 32  # For an axis that has no range


def random_samples(
    inputs: Mapping[str, TensorSpec], sizes: Mapping[str, int], count: int
) -> list[Sample]:
    """`sizes` are those of the dynamic axes, by name."""
    if not 1 <= count <= MOST_RANDOM_SAMPLES:
        raise InputError(f"--random-samples is from 1 to {MOST_RANDOM_SAMPLES}, not {count}.")
    shapes, sizes = {}, dict(sizes)
    for name, spec in inputs.items():
        if spec.shape is None or spec.dtype.kind == "O":
            raise InputError(f"No random values can be made for {name!r}, {spec}. Give --samples.")
        shapes[name] = [
            side
            if isinstance(side, int)
            else sizes.setdefault(side or f"{name}[{index}]", _OTHER_AXIS if index else _BATCH)
            for index, side in enumerate(spec.shape)
        ]
    chance = np.random.default_rng(0)
    return [
        RandomSample(
            f"random sample {index}",
            {name: _noise(name, shapes[name], spec.dtype, chance) for name, spec in inputs.items()},
        )
        for index in range(count)
    ]


def _noise(name: str, shape: list[int], dtype: np.dtype, chance: np.random.Generator) -> np.ndarray:
    """Values that nearly any model takes: 0..1, any byte, and tokens or indices of 0 and 1."""
    # A lone integer may be a step, and ONNX Runtime dies of dividing by a step of 0.
    if "mask" in name.lower() or (dtype.kind == "i" and shape in ([], [1])):
        return np.ones(shape, dtype)
    if "float" in dtype.name:
        return np.asarray(chance.random(shape)).astype(dtype)
    return np.asarray(chance.integers(256 if dtype == np.uint8 else 2, size=shape)).astype(dtype)
