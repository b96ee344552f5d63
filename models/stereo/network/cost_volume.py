"""The matching cost of every left pixel at every disparity."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from enginesmith.models.stereo.network.block import Block
from enginesmith.models.stereo.network.layers import divisor, length_of, views

# Columns correlated in one product. Wider tiles waste products outside the band; narrower ones
# copy the right features more often.
_TILE = 32


class CostVolume(Block):
    """Group-wise correlation, the left projection, and the shifted right projection."""

    projection: nn.Module
    groups: int
    normalize: bool

    def forward(self, pair: Tensor, depth: int) -> Tensor:
        """Features (2B, C, H, W), left views first, to (B, groups + 2P, depth, H, W)."""
        grouped = [view.unflatten(3, (self.groups, -1)).movedim(3, 1) for view in views(pair)]
        costs = correlation(grouped[0], grouped[1], depth)
        if self.normalize:  # Dividing the products spares a copy of the features.
            ours, theirs = map(length_of, grouped)
            costs = costs / divisor(ours)[:, :, None] / divisor(shifted(theirs, depth))
        left, right = self.projection(pair).chunk(2)
        copies = left[:, :, None].expand(-1, -1, depth, -1, -1), shifted(right, depth)
        return torch.cat([costs, *copies], dim=1)


def correlation(left: Tensor, right: Tensor, depth: int) -> Tensor:
    """Dot products of the left column x and the right column x - d, zero where `x < d`.

    They are the band of a matrix product, so the features are not copied once per disparity.
    Taking the product tile by tile keeps its size linear in the width.

    Takes (B, G, H, W, K) twice and returns (B, G, depth, H, W).
    """
    batch, groups, height, width, channels = left.shape
    tile = math.gcd(width, _TILE)
    window = tile + depth
    place, shift = _counting(width, left), _counting(depth, left)[:, None, None]
    columns = (place[::tile, None] + _counting(window, left)).flatten()
    windows = F.pad(right, (0, 0, depth, 0)).index_select(3, columns)
    tiles = left.reshape(-1, tile, channels).transpose(1, 2)
    products = windows.reshape(-1, window, channels) @ tiles

    diagonal = place // tile * (window * tile) + (place % tile + depth) * tile + place % tile
    band = (diagonal - shift * tile) + _counting(height, left)[:, None] * (width * window)
    costs = products.reshape(batch, groups, -1).index_select(2, band.flatten())
    return costs.reshape(batch, groups, depth, height, width)


def shifted(right: Tensor, depth: int) -> Tensor:
    """(B, C, H, W) to (B, C, depth, H, W), holding `right[..., x - d]`, zero where `x < d`."""
    batch, channels, height, width = right.shape
    columns = (_counting(width, right) + 1 - _counting(depth, right)[:, None, None]).clamp_min(0)
    places = columns + _counting(height, right)[:, None] * (width + 1)
    copies = F.pad(right, (1, 0)).flatten(2).index_select(2, places.flatten())
    return copies.reshape(batch, channels, depth, height, width)


def _counting(count: int, like: Tensor) -> Tensor:
    return torch.arange(count, dtype=torch.int32, device=like.device)
