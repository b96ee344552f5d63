"""Image features at 1/4, 1/8, 1/16 and 1/32 of the input's size."""

import torch.nn.functional as F
from torch import Tensor, nn

from enginesmith.models.stereo.network.block import Block
from enginesmith.models.stereo.network.layers import joined


class SkipUpsample(Block):
    """Enlarges a coarse map and joins it to the finer one from the way down."""

    up: nn.Module
    join: str
    out: nn.Module

    def forward(self, coarse: Tensor, fine: Tensor) -> Tensor:
        """(B, C, H/2, W/2) and (B, C', H, W) to (B, C'', H, W)."""
        enlarged = self.up(coarse)
        if enlarged.shape[2:] != fine.shape[2:]:
            enlarged = F.interpolate(enlarged, size=fine.shape[2:], mode="bilinear")
        return self.out(joined(enlarged, fine, self.join))


class FeaturePyramid(Block):
    """A U-Net. `stages` and `heads` run from fine to coarse, `decoder` from coarse to fine."""

    stem: nn.Module
    stages: nn.ModuleList
    decoder: nn.ModuleList
    heads: nn.ModuleList

    def forward(self, images: Tensor) -> list[Tensor]:
        """(B, 3, H, W) to four maps, finest first."""
        x = self.stem(images)
        skips = []
        for stage in self.stages:
            x = stage(x)
            skips.append(x)
        maps = [skips.pop()]
        for block in self.decoder:
            maps.insert(0, block(maps[0], skips.pop()))
        return [head(level) for head, level in zip(self.heads, maps, strict=True)]
