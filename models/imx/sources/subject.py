"""A float model that takes the sensor's picture, ready to quantise."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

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


class Normalising(nn.Module):
    """Takes RGB in 0..1, as the sensor gives it."""

    def __init__(self, model: nn.Module, mean: Sequence[float], deviation: Sequence[float]) -> None:
        super().__init__()
        self.mean: Tensor = nn.Buffer(torch.tensor(mean).float().reshape(1, -1, 1, 1))
        self.gain: Tensor = nn.Buffer(1 / torch.tensor(deviation).float().reshape(1, -1, 1, 1))
        self.model = model

    def forward(self, images: Tensor) -> Any:
        return self.model((images - self.mean) * self.gain)
