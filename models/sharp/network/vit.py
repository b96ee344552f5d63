"""A pre-norm vision transformer with LayerScale, as in DINOv2."""

import itertools

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from enginesmith.models.sharp.network.settings import Settings
from enginesmith.models.sharp.network.weights import Weights


class Attention(nn.Module):
    def __init__(self, weights: Weights, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.qkv = (weights / "qkv").linear()
        self.proj = (weights / "proj").linear()

    def forward(self, x: Tensor) -> Tensor:
        parts = self.qkv(x).unflatten(2, (3 * self.heads, -1)).transpose(1, 2)
        mixed = F.scaled_dot_product_attention(*parts.split([self.heads] * 3, dim=1))
        return self.proj(mixed.transpose(1, 2).flatten(2))


class Block(nn.Module):
    def __init__(self, weights: Weights, settings: Settings) -> None:
        super().__init__()
        self.norm1 = (weights / "norm1").layer_norm(settings.layer_norm_eps)
        self.attn = Attention(weights / "attn", settings.vit_heads)
        self.gain1 = weights.take("ls1.gamma", 1)
        self.norm2 = (weights / "norm2").layer_norm(settings.layer_norm_eps)
        self.mlp = nn.Sequential(
            (weights / "mlp.fc1").linear(), nn.GELU(), (weights / "mlp.fc2").linear()
        )
        self.gain2 = weights.take("ls2.gamma", 1)

    def forward(self, x: Tensor) -> Tensor:
        """(tiles, tokens, width) to the same."""
        x = x + self.attn(self.norm1(x)) * self.gain1
        return x + self.mlp(self.norm2(x)) * self.gain2


class VisionTransformer(nn.Module):
    def __init__(self, weights: Weights, settings: Settings, taps: tuple[int, ...] = ()) -> None:
        super().__init__()
        self.taps = taps
        self.embed = (weights / "patch_embed.proj").conv()
        self.class_token = weights.take("cls_token", 3)
        self.positions = weights.take("pos_embed", 3)
        stored = itertools.takewhile(bool, (weights / "blocks" / i for i in itertools.count()))
        self.blocks = nn.ModuleList(Block(block, settings) for block in stored)
        self.norm = (weights / "norm").layer_norm(settings.layer_norm_eps)

    def patches(self, image: Tensor) -> Tensor:
        """(1, 3, H, W) to (patches, width), row by row."""
        return self.embed(image).flatten(2)[0].T

    def forward(self, tiles: Tensor) -> list[Tensor]:
        """(tiles, patches, width) to the tapped blocks' tokens, and then the normed last ones.

        Each has the class token in front.
        """
        x = torch.cat([self.class_token.expand(len(tiles), -1, -1), tiles], dim=1) + self.positions
        tapped = {}
        for index, block in enumerate(self.blocks):
            x = block(x)
            if index in self.taps:
                tapped[index] = x
        return [*(tapped[index] for index in self.taps), self.norm(x)]
