"""What training minimises."""

import torch
import torch.nn.functional as F
from torch import Tensor

from enginesmith.models.stereo.network.model import Estimate
from enginesmith.models.stereo.network.readout import SCALE

_STEP_DECAY = 0.8  # Each refinement step counts this much less than the one after it.


def in_range(truth: Tensor, max_disp: int) -> Tensor:
    """The pixels whose true disparity the cost volume holds."""
    return (truth >= 0) & (truth <= max_disp - SCALE)


def stereo_loss(estimate: Estimate, truth: Tensor, max_disp: int) -> Tensor:
    """Errors of every stage against `truth` (B, 1, H, W), occluded pixels included."""
    weight = in_range(truth, max_disp).float()
    weight = weight / weight.sum().clamp_min(1)
    truth = truth.clamp(0, max_disp - SCALE)

    def error(disparity: Tensor) -> Tensor:
        # Growing like a root, so that hopeless pixels do not drown sub-pixel accuracy.
        return (((disparity - truth).abs() + 1).sqrt() * weight).sum() * 2

    def enlarged(coarse: Tensor) -> Tensor:
        return F.interpolate(coarse * SCALE, scale_factor=SCALE)

    first, *refined = estimate.steps
    decay = [_STEP_DECAY**age for age in reversed(range(len(refined)))]
    refinement = sum(w * error(enlarged(step)) for w, step in zip(decay, refined, strict=True))
    return (
        2 * error(estimate.disparity)
        + refinement / sum(decay)
        + 0.5 * error(enlarged(first))
        + _cross_entropy(estimate.logits, truth / SCALE, weight)
    )


def _cross_entropy(logits: Tensor, truth: Tensor, weight: Tensor) -> Tensor:
    """Teaches the volume directly, which is much faster than through its mean alone."""
    truth, weight = F.pixel_unshuffle(truth, SCALE), F.pixel_unshuffle(weight, SCALE)
    below = truth.floor().clamp_max(logits.shape[1] - 2)
    log_chance = logits.float().log_softmax(dim=1)
    lower, upper = (log_chance.gather(1, below.long() + step) for step in (0, 1))
    return -(torch.lerp(lower, upper, truth - below) * weight).sum()
