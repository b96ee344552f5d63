"""The arithmetic done in pixels. Half precision has steps of 1/8 px above 128, so it is float32."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

SCALE = 4  # Input pixels per pixel of the cost volume.


class ExpectedDisparity(nn.Module):
    """The mean of the distribution that logits (B, D, H, W) give, as (B, 1, H, W)."""

    def forward(self, logits: Tensor) -> Tensor:
        candidates = torch.arange(float(logits.shape[1]), device=logits.device).view(-1, 1, 1)
        return (logits.softmax(dim=1) * candidates).sum(dim=1, keepdim=True)


class Correct(nn.Module):
    """Adds a step's correction. A module, so that a precision plan can name it."""

    def forward(self, disparity: Tensor, correction: Tensor) -> Tensor:
        # As a map of its own, the sum is made by the next lookup's kernel, with its other forms.
        return (disparity[:, 0] + correction[:, 0])[:, None]


class ConvexUpsample(nn.Module):
    """Each full-size pixel is a weighted mean of 3x3 coarse ones, with zeros past the border."""

    def forward(self, disparity: Tensor, logits: Tensor) -> Tensor:
        """(B, 1, H, W) and (B, 9, 4H, 4W) to (B, 1, 4H, 4W), in full-size pixels."""
        batch, _, height, width = disparity.shape
        neighbours = F.unfold(disparity * SCALE, 3, padding=1)
        neighbours = neighbours.view(batch, 9, height, 1, width, 1)
        neighbours = neighbours.expand(-1, -1, -1, SCALE, -1, SCALE).reshape(logits.shape)
        return (logits.movedim(1, 3).softmax(dim=3) * neighbours.movedim(1, 3)).sum(dim=3)[:, None]
