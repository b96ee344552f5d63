"""What two real cameras do to the same light: exposure, tint, blur, noise and rounding."""

import torch
import torch.nn.functional as F
from torch import Tensor

from enginesmith.models.stereo.training.draws import Draws


def photograph(draws: Draws, light: Tensor) -> tuple[Tensor, Tensor]:
    """Light (2, B, 3, H, W) to the left and right images, whole numbers in 0..255."""
    batch = light.shape[1]
    both, each = (1, batch, 1, 1, 1), (2, batch, 1, 1, 1)
    mismatch = draws.log_uniform(0.01, 0.15, *both)

    exposure = draws.uniform(0.2, 0.65, *both) / light.mean(dim=(0, 2, 3, 4), keepdim=True)
    darker = torch.where(draws.chance(0.15, *each), draws.uniform(0.25, 1, *each), 1)
    tint = (mismatch * (draws.normal(*each) + 0.4 * draws.normal(2, batch, 3, 1, 1))).exp()
    images = (light * exposure).clamp(1e-4, 4) ** (1 + 0.5 * mismatch * draws.normal(*each))
    images = (images * tint).clamp_max(1) * darker
    grey = images.mean(dim=2, keepdim=True)
    images = torch.where(draws.chance(0.12, *both), grey, images)

    # Below zero this sharpens, as many cameras do.
    softness = draws.uniform(-0.4, 1, *both) + 0.15 * draws.normal(*each)
    padded = F.pad(images.flatten(0, 1), (1, 1, 1, 1), mode="replicate")
    blurred = F.avg_pool2d(padded, 3, stride=1).view_as(images)
    images = torch.lerp(images, blurred, softness.clamp_max(1))

    noise = draws.log_uniform(0.001, 0.02, *both) * draws.normal(*images.shape)
    left, right = ((images + noise).clamp(0, 1) * 255).round()
    return left, right
