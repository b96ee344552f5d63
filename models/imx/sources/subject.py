"""A float model, ready to quantise."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from torch import nn

from enginesmith.models.imx.card import Card


@dataclass(frozen=True, eq=False)
class Subject:
    """A detector returns boxes (B, N, 4) as corners in pixels, scores (B, N, classes), and then
    keypoints (B, N, K), or mask coefficients (B, N, M) and prototypes (B, M, H, W).
    """

    name: str
    module: nn.Module  # Takes (B, 3, H, W)
    card: Card
    origin: str
    notes: Sequence[str] = ()
    samples: np.ndarray | None = None  # A recipe's own pictures, (N, 3, H, W) in 0..1
