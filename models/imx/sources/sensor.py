"""Puts in front of a model whatever lies between the sensor's picture and the model's input."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

_LUMA = (0.299, 0.587, 0.114)  # ITU-R BT.601, as in Pillow and OpenCV


class Normalising(nn.Module):
    """Takes RGB in 0..1, as the sensor gives it."""

    def __init__(self, model: nn.Module, mean: Sequence[float], deviation: Sequence[float]) -> None:
        super().__init__()
        self.mean: Tensor = nn.Buffer(torch.tensor(mean).float().reshape(1, -1, 1, 1))
        self.gain: Tensor = nn.Buffer(1 / torch.tensor(deviation).float().reshape(1, -1, 1, 1))
        self.model = model

    def forward(self, images: Tensor) -> Any:
        return self.model((images - self.mean) * self.gain)


def from_colour(model: nn.Module) -> nn.Module:
    """For a model that takes grey."""
    luma = nn.utils.skip_init(nn.Conv2d, 3, 1, 1, bias=False)
    luma.weight = nn.Parameter(torch.tensor(_LUMA).reshape(1, 3, 1, 1))
    return nn.Sequential(luma, model)
