"""The image at three sizes, tile by tile through one ViT, to five levels of features."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from enginesmith.models.sharp.network import tiling
from enginesmith.models.sharp.network.settings import Settings
from enginesmith.models.sharp.network.vit import VisionTransformer
from enginesmith.models.sharp.network.weights import Weights


class Level(nn.Module):
    """Stitches tokens (tiles, TOKENS, width) into a map, and enlarges it."""

    def __init__(self, places: np.ndarray, *layers: nn.Module) -> None:
        super().__init__()
        self.side = len(places)
        self.places: Tensor = nn.Buffer(torch.tensor(places).flatten(), persistent=False)
        self.enlarge = nn.Sequential(*layers)

    def forward(self, tokens: Tensor) -> Tensor:
        stitched = tokens.flatten(0, 1).index_select(0, self.places)
        return self.enlarge(stitched.T.reshape(1, -1, self.side, self.side))


class Encoder(nn.Module):
    def __init__(self, weights: Weights, settings: Settings) -> None:
        super().__init__()
        taps = settings.tap_blocks[:2]
        self.patch_encoder = VisionTransformer(weights / "patch_encoder", settings, taps)
        self.image_encoder = VisionTransformer(weights / "image_encoder", settings)
        self.tiles: Tensor = nn.Buffer(torch.tensor(tiling.cut_pyramid()), persistent=False)
        self.levels = nn.ModuleList(
            Level(
                tiling.stitch_pyramid(size),
                (weights / name / 0).conv(bias=False),
                *((weights / name / step).doubling() for step in range(1, doublings + 1)),
            )
            for name, size, doublings in (
                ("upsample_latent0", tiling.FULL, 3),
                ("upsample_latent1", tiling.FULL, 2),
                ("upsample0", tiling.FULL, 1),
                ("upsample1", tiling.HALF, 1),
                ("upsample2", tiling.QUARTER, 1),
            )
        )
        self.whole = Level(tiling.QUARTER.stitch(), (weights / "upsample_lowres").doubling(True))
        self.fuse = (weights / "fuse_lowres").conv()

    def forward(self, image: Tensor) -> list[Tensor]:
        """(1, 3, 1536, 1536) in -1..1 to maps of the sides 768, 384, 192, 96 and 48."""
        smaller = [F.interpolate(image, scale_factor=s, mode="bilinear") for s in (0.5, 0.25)]
        patches = torch.cat([self.patch_encoder.patches(size) for size in (image, *smaller)])
        early, middle, last = self.patch_encoder(F.embedding(self.tiles, patches))
        sources = early, middle, last, last, last
        *maps, coarsest = (level(x) for level, x in zip(self.levels, sources, strict=True))
        (whole,) = self.image_encoder(self.image_encoder.patches(smaller[1])[None])
        return [*maps, self.fuse(torch.cat([coarsest, self.whole(whole)], dim=1))]
