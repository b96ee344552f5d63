"""How far a tensor may reach on inputs that calibration did not see.

Clipping costs far more than a coarser step. So each part of the samples is left out in turn, and
the scale gets as much room as that part would have needed. A fixed room doubles resnet-50's error.
"""

from collections.abc import Callable

import numpy as np

from enginesmith.common.precision.ranges import HEADROOM

Smoothing = Callable[[np.ndarray], np.ndarray]  # From the channels' peaks to their factors

SAMPLED = slice(0, -2)  # Of the blocks. The others are of made-up inputs, and of the probes.
_LEAST_ROOM = 1.3  # Samples that agree say little of other inputs. This costs 0.4 of a bit.
_MORE = 1.1  # Than was seen to be needed, so that the next input need not be the last one's equal
_LEFT_OUT = 0.4  # Of the blocks at a time. They are neighbours, since those are often alike.
_FOR_PROBES = 2  # A probe has ten times the limits. It is clipped by this, and widens by no more.


def reach(peaks: np.ndarray, smoothing: Smoothing = np.ones_like) -> float:
    """After smoothing, from the `peaks` (blocks, ...) that an `Observer` records."""
    seen = peaks[SAMPLED].max(axis=0)
    sampled, whole_range, probed = (
        float((block * smoothing(seen)).max()) for block in (seen, *peaks[SAMPLED.stop :])
    )
    room = np.clip(_MORE * _room_needed(peaks[SAMPLED], smoothing), _LEAST_ROOM, HEADROOM)
    usual = max(float(room) * sampled, _MORE * whole_range)
    return max(usual, min(probed / _FOR_PROBES, usual * _FOR_PROBES))


def _room_needed(peaks: np.ndarray, smoothing: Smoothing) -> float:
    if len(peaks) == 1:  # With nothing to leave out, any channel may be the next to reach the peak.
        return float(peaks.max() / max((peaks * smoothing(peaks[0])).max(), 1e-30))
    count, needed = max(int(_LEFT_OUT * len(peaks)), 1), 0.0
    for start in range(len(peaks) - count + 1):
        rest = np.delete(peaks, slice(start, start + count), axis=0).max(axis=0, initial=0)
        if rest.any():
            factors = smoothing(rest)
            needed = max(needed, (peaks * factors).max() / (rest * factors).max())
    return needed
