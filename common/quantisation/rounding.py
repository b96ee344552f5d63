"""Rounds a layer's weights so that their errors cancel in its output.

A layer's inputs are correlated. So when one weight is rounded, those not yet rounded can take up
most of its error, by least squares (Frantar and Alistarh's optimal brain quantisation).
"""

from collections.abc import Callable

import numpy as np
import scipy.linalg

_BLOCK = 64  # Rows whose errors are passed on by one matrix product. It changes only the speed.


def compensated(
    steps: np.ndarray,
    covariance: np.ndarray,
    nearest: Callable[[np.ndarray], np.ndarray],
    damping: float,
) -> np.ndarray:
    """Weights (outputs, inputs) in steps of their grid, to points of that grid.

    `covariance` (inputs, inputs) is that of the layer's inputs. `damping`, a share of their mean
    variance, stops the fit from trusting a few samples too far. `nearest` may work in place.
    """
    # The inputs that vary most are rounded first, which here is from the end.
    order = np.argsort(covariance.diagonal(), kind="stable")
    damped = covariance[np.ix_(order, order)]
    damped /= damped.diagonal().mean() or 1
    damped[np.diag_indices_from(damped)] += damping
    # Column i then says how much of each later row's error weight i has to take up.
    taken = scipy.linalg.cholesky(damped.T, lower=True, overwrite_a=True, check_finite=False)
    taken /= taken.diagonal().copy()
    wanted = np.ascontiguousarray(steps.T[order], np.float32)
    errors = np.zeros_like(wanted)
    for end in range(len(wanted), 0, -_BLOCK):
        start = max(end - _BLOCK, 0)
        aims = wanted[start:end] + taken[end:, start:end].T @ errors[end:]
        for row in reversed(range(start, end)):
            point = nearest(aims[row - start] + taken[row + 1 : end, row] @ errors[row + 1 : end])
            errors[row], wanted[row] = wanted[row] - point, point
    return wanted[np.argsort(order)].T
