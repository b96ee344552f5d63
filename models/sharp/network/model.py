"""SHARP: one photo to two layers of depth, and from those to a Gaussian for each 2x2 cell."""

import torch
from torch import Tensor, nn

from enginesmith.models.sharp.network.decoder import Decoder, Fusion
from enginesmith.models.sharp.network.encoder import Encoder
from enginesmith.models.sharp.network.geometry import Gaussians, RelativeDepth
from enginesmith.models.sharp.network.heads import disparity_head, offset_head
from enginesmith.models.sharp.network.settings import Settings
from enginesmith.models.sharp.network.weights import Weights

DEPTH_PREFIX = "monodepth_model.monodepth_predictor"


class Sharp(nn.Module):
    def __init__(self, weights: Weights, settings: Settings) -> None:
        super().__init__()
        depth, features = weights / DEPTH_PREFIX, weights / "feature_model"
        self.encoder = Encoder(depth / "encoder", settings)
        finest_width = self.encoder.get_parameter("levels.0.enlarge.3.weight").shape[1]
        self.depth_decoder = Decoder(depth / "decoder", finest_width)
        self.disparity_head = disparity_head(depth / "head")
        self.relative_depth = RelativeDepth()
        self.feature_decoder = Decoder(features / "decoder", finest_width)
        self.skip = (features / "image_encoder.conv").conv()
        self.fusion = Fusion(features / "fusion")
        self.geometry_head, self.texture_head = (
            offset_head(
                features / f"{kind}_head",
                weights / f"prediction_head.{kind}_prediction_head",
                settings,
            )
            for kind in ("geometry", "texture")
        )
        self.gaussians = Gaussians()

    def forward(self, image: Tensor, disparity_factor: Tensor) -> tuple[Tensor, ...]:
        """See `conventions` for the shapes."""
        signed = 2 * image - 1
        levels = self.encoder(signed)
        disparity = self.disparity_head(self.depth_decoder(levels))
        nearness, nearest = self.relative_depth(disparity, disparity_factor)
        features = self.feature_decoder(levels)
        del levels  # A gigabyte, which eager PyTorch would otherwise hold to the end.
        features = self.fusion(features, self.skip(torch.cat([signed, 2 * nearness - 1], dim=1)))
        offsets = self.geometry_head(features), self.texture_head(features)
        return self.gaussians(image, nearness, nearest, *offsets)
