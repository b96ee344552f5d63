"""The values that each input can take. An 8-bit file clips those that it was not calibrated for."""

from collections.abc import Mapping, Sequence

import numpy as np

from enginesmith.common.base.arrays import Sample
from enginesmith.common.gates.inputs.roles import Roles, extremes

Ends = tuple[np.ndarray, np.ndarray]  # The least and the greatest, for each channel or for all

# Where no range is known, a file is made good for this much more than the samples', at each end.
_ROOM = 0.25
_REACHED = 0.9  # Samples that span this much of a range stand for all of it.
_DIMMEST = 1 / 32  # Of a range. Values that span less are some other quantity than a photo.
_IMAGENET = np.array([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])  # Mean and deviation


def unreached_ranges(samples: Sequence[Sample]) -> dict[str, Ends]:
    """The known ranges that the samples fall short of."""
    roles, found = Roles.of(samples), {}
    for name in (*roles.images, *roles.signals):
        seen = extremes(samples, name, roles.images.get(name))
        if (known := _known(samples, name, roles)) and not _reaches(seen, known):
            found[name] = known
    return found


def claimed_ranges(samples: Sequence[Sample]) -> dict[str, Ends]:
    """What an 8-bit file has to be good for, by input."""
    roles, found = Roles.of(samples), {}
    for name in (*roles.images, *roles.signals):
        low, high = extremes(samples, name)
        room = _ROOM * (high - low)
        roomy = np.maximum(low - room, np.where(low < 0, -np.inf, 0)), high + room
        found[name] = _known(samples, name, roles) or roomy
    return found


def filling(samples: Sequence[Sample], ranges: Mapping[str, Ends]) -> list[Sample]:
    """The samples with more gain, so that together they span the ranges. None if they do so."""
    roles, maps = Roles.of(samples), {}
    for name, (low, high) in ranges.items():
        seen = extremes(samples, name, roles.images.get(name) if low.size > 1 else None)
        if not _reaches(seen, (low, high)):
            maps[name] = seen[0], (high - low) / np.maximum(seen[1] - seen[0], 1e-30), low, high

    def filled(name: str, array: np.ndarray) -> np.ndarray:
        least, gain, low, high = maps[name]
        spread = (low + (array.astype(np.float64) - least) * gain).clip(low, high)
        return np.asarray(np.where(np.isfinite(array), spread, array), array.dtype)

    return [
        Sample(
            f"{sample.name} over the input's whole range",
            {n: filled(n, a) if n in maps else a for n, a in sample.inputs.items()},
        )
        for sample in (samples if maps else ())
    ]


def _reaches(seen: Ends, wanted: Ends) -> bool:
    return bool(seen[1].max() - seen[0].min() >= _REACHED * (wanted[1].max() - wanted[0].min()))


def _known(samples: Sequence[Sample], name: str, roles: Roles) -> Ends | None:
    """That of bytes, or of the usual way to scale a photo that the samples fit."""
    first, as_bytes = samples[0].inputs[name], (np.array(0.0), np.array(255.0))
    if first.dtype == np.uint8:
        return as_bytes
    if name not in roles.images:
        return None
    low, high = extremes(samples, name, roles.images[name])
    usual: list[Ends] = [(np.array(0.0), np.array(1.0)), (np.array(-1.0), np.array(1.0))]
    if low.size == _IMAGENET.shape[1]:
        mean, deviation = (row.reshape(low.shape) for row in _IMAGENET)
        usual.append((-mean / deviation, (1 - mean) / deviation))
    if all((sample.inputs[name] % 1 == 0).all() for sample in samples):
        usual.append(as_bytes)
    for least, most in usual:
        slack = 1e-3 * (most - least)
        is_inside = (low >= least - slack).all() and (high <= most + slack).all()
        if is_inside and (high - low >= _DIMMEST * (most - least)).any():
            return least, most
    return None
