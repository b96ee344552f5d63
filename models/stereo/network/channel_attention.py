"""EdgeNeXt's global block: attention between channels, whose cost is linear in the pixels."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from enginesmith.models.stereo.network.block import Block
from enginesmith.models.stereo.network.layers import SHORTEST_LENGTH, divisor

# EdgeNeXt adds this to the side of the map before dividing by it.
_SIDE_EPSILON = 1e-6


class FourierPositions(Block):
    """Sines and cosines of the row and the column, projected to the block's width."""

    projection: nn.Module
    per_axis: int
    temperature: float
    span: float

    def forward(self, like: Tensor) -> Tensor:
        """Returns (1, C, H, W) for a map (B, C, H, W)."""
        height, width = like.shape[2:]
        rows = self._waves(height, like.device)[:, :, None].expand(-1, height, width)
        columns = self._waves(width, like.device)[:, None, :].expand(-1, height, width)
        return self.projection(torch.cat([rows, columns])[None].to(like.dtype))

    def _waves(self, side: int, device: torch.device) -> Tensor:
        """Returns (per_axis, side): a sine, then a cosine, for each wavelength."""
        place = torch.arange(1.0, side + 1, device=device) * (self.span / (side + _SIDE_EPSILON))
        exponent = torch.arange(0.0, self.per_axis, 2, device=device) / self.per_axis
        angle = place / (self.temperature**exponent)[:, None]
        return torch.stack([angle.sin(), angle.cos()], dim=1).flatten(0, 1)


class CrossCovariance(Block):
    """Mixes the channels of each head by the cosine between their maps."""

    qkv: nn.Conv2d
    temperature: nn.Parameter
    out: nn.Conv2d
    heads: int

    def forward(self, x: Tensor) -> Tensor:
        """(B, C, H, W) to (B, C, H, W)."""
        width, pixels = len(self.qkv.weight) // 3, math.prod(x.shape[2:])
        scale = pixels**-0.5  # The sums of squares then stay in half precision's range.
        bias = None if self.qkv.bias is None else self.qkv.bias * scale
        weight = self.qkv.weight.flatten(1) * scale
        maps = F.linear(x.permute(0, 2, 3, 1).flatten(1, 2), weight, bias)
        # One product gives every dot product and length, with no copy of any head or part.
        products = maps.transpose(1, 2) @ maps
        lengths = products.flatten(1)[:, :: 3 * width + 1].sqrt()
        lengths = divisor(lengths, SHORTEST_LENGTH * scale)
        query, key = slice(width), slice(width, 2 * width)
        cosines = products[:, query, key] / lengths[:, query, None] / lengths[:, None, key]
        head = torch.arange(width, device=x.device) // (width // self.heads)
        scores = cosines * self.temperature.flatten()[head, None]
        # A channel attends to its own head's values, and to no query or key.
        is_own = F.pad(head[:, None] == head, (2 * width, 0))
        weights = F.pad(scores, (2 * width, 0)).where(is_own, -math.inf).softmax(dim=2)
        mixed = maps @ (weights / scale).transpose(1, 2)
        mixed = F.linear(mixed, self.out.weight.flatten(1), self.out.bias)
        return mixed.unflatten(1, x.shape[2:]).permute(0, 3, 1, 2)


class SplitAttention(Block):
    """Cascaded depthwise convolutions on slices of the channels, attention, then an MLP."""

    cascade: nn.ModuleList
    positions: nn.Module | None
    attention: nn.Module
    mlp: nn.Module

    def forward(self, x: Tensor) -> Tensor:
        """(B, C, H, W) to (B, C, H, W)."""
        slices = list(x.chunk(len(self.cascade) + 1, dim=1))
        for index, conv in enumerate(self.cascade):
            slices[index] = conv(slices[index] + slices[index - 1] if index else slices[0])
        mixed = torch.cat(slices, dim=1)
        if self.positions is not None:
            mixed = mixed + self.positions(mixed)
        return x + self.mlp(mixed + self.attention(mixed))
