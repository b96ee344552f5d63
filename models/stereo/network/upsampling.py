"""Predicts how each full-size pixel mixes its coarse neighbours."""

from torch import Tensor, nn

from enginesmith.models.stereo.network.block import Block
from enginesmith.models.stereo.network.features import SkipUpsample

# The published weights expect the state's features at a quarter of their size.
_STATE_WEIGHT = 0.25


class UpsamplingWeights(Block):
    """Combines the last hidden state with half-size detail from the left image."""

    state: nn.Module
    detail: nn.Module
    merge: SkipUpsample
    out: nn.Module

    def forward(self, state: Tensor, left: Tensor) -> Tensor:
        """(B, hidden, H/4, W/4) and (B, 3, H, W) to logits (B, 9, H, W)."""
        return self.out(self.merge(self.state(state) * _STATE_WEIGHT, self.detail(left)))
