"""The disparity transformer."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from enginesmith.models.stereo.network.block import Block


class HeadAttention(Block):
    """Attention among the heads of one token.

    Tokens do not see each other. That is what the published weights were trained with, so
    attending along the disparity axis, as the name suggests, would give wrong results.
    """

    query: nn.Linear
    key: nn.Linear
    value: nn.Linear
    out: nn.Module
    heads: int

    def forward(self, tokens: Tensor) -> Tensor:
        """(N, C) to (N, C)."""
        layers = self.query, self.key, self.value
        weight = torch.cat([layer.weight for layer in layers])
        bias = torch.cat([_bias(layer) for layer in layers])
        packed = F.linear(tokens, weight, bias).view(len(tokens), 3, self.heads, -1)
        query, key, value = packed.unbind(1)
        # A head has a few channels, far too few for a matrix product to pay.
        scores = (query[:, :, None] * key[:, None]).sum(3, keepdim=True) * query.shape[2] ** -0.5
        return self.out((scores.softmax(dim=2) * value[:, None]).sum(2).flatten(1))


def _bias(layer: nn.Linear) -> Tensor:
    return layer.weight.new_zeros(len(layer.weight)) if layer.bias is None else layer.bias


class DisparityTransformer(Block):
    """Adds a code for each disparity, then runs encoder layers on every voxel.

    `codes` is (rows, C). A volume may not be deeper than that, unless `stretch` allows the
    table to be interpolated.
    """

    codes: nn.Parameter
    stretch: bool
    layers: nn.Module

    def forward(self, volume: Tensor) -> Tensor:
        """(B, C, D, H, W) to (B, C, D, H, W)."""
        batch, channels, depth, height, width = volume.shape
        codes: Tensor = self.codes
        if depth > len(codes):
            if not self.stretch:
                raise TooDeepError(len(codes), depth)
            codes = nn.functional.interpolate(
                codes.T[None], size=depth, mode="linear", align_corners=True
            )[0].T
        tokens = volume.permute(0, 3, 4, 2, 1) + codes[:depth]
        tokens = self.layers(tokens.reshape(-1, channels))
        return tokens.reshape(batch, height, width, depth, channels).permute(0, 4, 3, 1, 2)


class TooDeepError(ValueError):
    """The volume has more disparities than the transformer has codes."""

    def __init__(self, rows: int, depth: int) -> None:
        super().__init__(f"{depth} disparity codes are needed and the table has {rows}")
        self.rows = rows
        self.depth = depth
