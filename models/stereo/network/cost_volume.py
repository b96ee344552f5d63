"""The matching cost of every left pixel at every disparity."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from enginesmith.models.stereo.network.layers import UnitLength

# Columns correlated in one product. Wider tiles waste products outside the band; narrower ones
# copy the right features more often.
_TILE = 32


class CostVolume(nn.Module):
    """Group-wise correlation, the left projection, and the shifted right projection."""

    def __init__(self, projection: nn.Module, groups: int, normalize: bool) -> None:
        super().__init__()
        self.projection = projection
        self.groups = groups
        self.normalize = normalize
        self.unit = UnitLength()

    def forward(self, pair: Tensor, depth: int) -> Tensor:
        """Features (2B, C, H, W), left views first, to (B, groups + 2P, depth, H, W)."""
        height, width = pair.shape[2:]
        grouped = pair.reshape(len(pair), self.groups, -1, height, width)
        if self.normalize:
            grouped = self.unit(grouped, 2)
        grouped_left, grouped_right = grouped.chunk(2)
        left, right = self.projection(pair).chunk(2)
        return torch.cat(
            [
                correlation(grouped_left, grouped_right, depth),
                left[:, :, None].expand(-1, -1, depth, -1, -1),
                shifted(right, depth),
            ],
            dim=1,
        )


def correlation(left: Tensor, right: Tensor, depth: int) -> Tensor:
    """Dot products of `left[..., x]` and `right[..., x - d]`, zero where `x < d`.

    They are the band of a matrix product, so the features are not copied once per disparity.
    Taking the product tile by tile keeps its size linear in the width.

    Takes (B, G, K, H, W) twice and returns (B, G, depth, H, W).
    """
    batch, groups, channels, height, width = left.shape
    tile = math.gcd(width, _TILE)
    window = tile + depth
    starts = torch.arange(0, width, tile, device=left.device)
    columns = (starts[:, None] + torch.arange(window, device=left.device)).flatten()
    windows = F.pad(right, (depth, 0)).index_select(4, columns)
    windows = windows.reshape(batch * groups, channels, -1, window).transpose(1, 2)
    tiles = left.reshape(batch * groups, channels, -1, tile).permute(0, 2, 3, 1)
    products = (tiles @ windows).flatten(2)

    diagonal = torch.arange(tile, device=left.device) * (window + 1) + depth
    band = (diagonal - torch.arange(depth, device=left.device)[:, None]).flatten()
    costs = products.index_select(2, band).reshape(batch * groups, -1, depth, tile)
    return costs.transpose(1, 2).reshape(batch, groups, depth, height, width)


def shifted(right: Tensor, depth: int) -> Tensor:
    """(B, C, H, W) to (B, C, depth, H, W), holding `right[..., x - d]`, zero where `x < d`."""
    batch, channels, height, width = right.shape
    places = torch.arange(1, width + 1, device=right.device)
    columns = (places - torch.arange(depth, device=right.device)[:, None]).clamp_min(0)
    copies = F.pad(right, (1, 0)).index_select(3, columns.flatten())
    return copies.reshape(batch, channels, height, depth, width).transpose(2, 3)
