"""What the errors on some inputs say of the next one. Each error is a share of its limit."""

import math
from collections.abc import Sequence

import numpy as np

# An H100's errors were up to 12 % above the emulation's.
HARDWARE_MARGIN = 0.15
ENOUGH = 10  # From this many errors they are counted, and with fewer taken as log-normal.
# The deviation of the errors' logarithms is 0.1 to 0.4 for most models. With few samples, this
# guess counts as much as three of them.
_USUAL_DEVIATION, _ITS_WEIGHT = 0.2, 3
_NINE_IN_TEN = 1.28  # Deviations


def allowed_over(count: int) -> int:
    """How many of so many errors may lie above the one that nine inputs in ten stay below."""
    return count // ENOUGH


def likely_error(errors: Sequence[float]) -> float:
    """The error that nine in ten inputs like these are expected to stay below."""
    if len(errors) >= ENOUGH:
        return sorted(errors)[-1 - allowed_over(len(errors))]
    centre, deviation = _log_normal(errors)
    return max(*errors, math.exp(centre + _NINE_IN_TEN * deviation))


def _log_normal(errors: Sequence[float]) -> tuple[float, float]:
    # An exact result says nothing of the spread, and a ruined one no more than a bad one does.
    logs = np.log(np.clip(errors, min(max(max(errors) / 10, 1e-9), 10), 10))
    squares = _ITS_WEIGHT * _USUAL_DEVIATION**2 + len(logs) * logs.var()
    return float(logs.mean()), math.sqrt(squares / (_ITS_WEIGHT + len(logs) - 1))
