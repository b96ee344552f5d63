"""A model of your own: `enginesmith export torch edges.py:recipe`."""

import numpy as np
import torch
from skimage import data
from torch import Tensor, nn

import enginesmith


class Edges(nn.Module):
    """The strength of the edge at each pixel, by Sobel's filters."""

    def __init__(self) -> None:
        super().__init__()
        across = torch.tensor([[-1.0, 0, 1], [-2, 0, 2], [-1, 0, 1]])
        self.sobel = nn.Conv2d(1, 2, 3, padding=1, bias=False)
        self.sobel.weight.data = torch.stack([across, across.T])[:, None]

    def forward(self, image: Tensor) -> Tensor:
        """Grey levels 0..255, (B, 1, H, W), to (B, H, W). The squares overflow half precision."""
        return self.sobel(image).square().sum(dim=1).sqrt()


def worst_level(comparison: enginesmith.Comparison) -> float:
    return float(np.abs(comparison.candidate["edges"] - comparison.reference["edges"]).max())


def recipe() -> enginesmith.Recipe:
    photos = (data.camera(), data.coins(), data.brick(), data.moon())
    return enginesmith.recipe_for(
        Edges(),
        [photo[None, None, :256, :256].astype(np.float32) for photo in photos],
        outputs=["edges"],
        dynamic_axes={"image": {0: enginesmith.Axis("batch", 1, 2, 8)}},
        fp16_metrics=[enginesmith.Metric("worst_level", 1.0, worst_level, "grey levels")],
    )
