"""Small layers that every part of the network is assembled from."""

import torch
from torch import Tensor, nn

from enginesmith.models.stereo.network.block import Block

# The floor under a vector's length that the published weights were trained with.
SHORTEST_LENGTH = 1e-12


class ChannelNorm(Block):
    """Layer normalisation over the channels of a (B, C, H, W) map."""

    norm: nn.Module

    def forward(self, x: Tensor) -> Tensor:
        return self.norm(x.permute(0, 2, 3, 1)).permute(0, 3, 1, 2)


class ChannelScale(Block):
    """Multiplies each channel of a (B, C, H, W) map by a learned factor."""

    factors: nn.Parameter

    def forward(self, x: Tensor) -> Tensor:
        return x * self.factors.view(-1, 1, 1)


class Residual(Block):
    """`body(x) + shortcut(x)`; with no shortcut, `body(x) + x`."""

    body: nn.Module
    shortcut: nn.Module | None = None

    def forward(self, x: Tensor) -> Tensor:
        return self.body(x) + (x if self.shortcut is None else self.shortcut(x))


def divisor(length: Tensor, floor: float = SHORTEST_LENGTH) -> Tensor:
    """What scales a vector to length 1. A zero one gets 1, as the floor is 0 in half precision."""
    return length.clamp_min(floor) + (length == 0)


def length_of(vectors: Tensor) -> Tensor:
    """Along the last axis."""
    return torch.linalg.vector_norm(vectors, dim=-1)


def joined(first: Tensor, second: Tensor, how: str) -> Tensor:
    """Two branches as one, by `sum` or by `concat` along the channels."""
    if how == "sum":
        return first + second
    if how == "concat":
        return torch.cat([first, second], dim=1)
    raise ValueError(f"branches are joined by 'sum' or 'concat', not by {how!r}")


def views(pair: Tensor) -> tuple[Tensor, Tensor]:
    """(2B, C, H, W) to the left and the right half, each (B, H, W, C)."""
    half = len(pair) // 2
    return pair[:half].permute(0, 2, 3, 1), pair[half:].permute(0, 2, 3, 1)
