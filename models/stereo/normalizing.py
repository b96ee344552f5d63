"""Finds out whether a network was trained on features of unit length."""

import numpy as np
import torch

from enginesmith.models.stereo.metrics import accuracy
from enginesmith.models.stereo.network.model import StereoNetwork
from enginesmith.models.stereo.pairs import graph_inputs, motorcycle

_SIZE, _MAX_DISP, _ITERATIONS = (256, 384), 64, 2  # The pair's disparities are 4 to 31 px then.
# Most checkpoints were trained with it. The other way has to beat that, and a flat wall, by this.
_CLEARLY = 0.9


def measure_normalize(network: StereoNetwork) -> str:
    """Sets it as a pair of known disparity says, and returns the evidence."""
    pair, truth = motorcycle(*_SIZE)
    left, right = map(torch.tensor, graph_inputs([pair], False).values())
    errors = {}
    for network.volume.normalize in (True, False):
        with torch.no_grad():
            disparity = network(left, right, _MAX_DISP, _ITERATIONS).disparity[0, 0]
        errors[network.volume.normalize] = accuracy(disparity.nan_to_num(1e6).numpy(), truth)[0]
    flat = accuracy(np.full_like(truth, np.median(truth[np.isfinite(truth)])), truth)[0]
    network.volume.normalize = errors[False] > _CLEARLY * min(errors[True], flat)
    return f"a known pair is {errors[True]:.3g} px off with it, and {errors[False]:.3g} without"
