"""How far a tensor may reach on inputs that calibration did not see.

Clipping costs far more than a coarser step. So each part of the samples is left out in turn, and
the scale gets as much room as that part would have needed.
"""

from collections.abc import Callable

import numpy as np

Smoothing = Callable[[np.ndarray], np.ndarray]  # From the channels' peaks to their factors

_LEAST_ROOM, _MOST_ROOM = 1.3, 4.0
_MORE = 1.1  # Than what a part needed
_LEFT_OUT = 0.4  # Of the blocks at a time. They are neighbours, since those are often alike.


def reach(peaks: np.ndarray, smoothing: Smoothing = np.ones_like) -> float:
    """From the `peaks` (blocks, ...) of blocks of samples, and after smoothing."""
    count = max(int(_LEFT_OUT * len(peaks)), 1)
    needed = 0.0
    for start in range(len(peaks) - count + 1):
        rest = np.delete(peaks, slice(start, start + count), axis=0).max(axis=0, initial=0)
        if rest.any():
            factors = smoothing(rest)
            needed = max(needed, (peaks * factors).max() / (rest * factors).max())
    seen = peaks.max(axis=0)
    return float((seen * smoothing(seen)).max() * np.clip(_MORE * needed, _LEAST_ROOM, _MOST_ROOM))
