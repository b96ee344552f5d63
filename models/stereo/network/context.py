"""What the recurrent unit knows of the left image."""

import torch
from torch import Tensor, nn

from enginesmith.models.stereo.network.block import Block


class Context(Block):
    """The first hidden state, context features, and a map that chooses between the two GRUs."""

    state: nn.Module
    features: nn.Module
    channel_gate: nn.Module
    choice: nn.Module

    def forward(self, left: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """(B, C, H, W) to (B, hidden, H, W), (B, C', H, W) and (B, 1, H, W)."""
        context = self.features(left).relu()
        average = self.channel_gate(context.mean(dim=(2, 3), keepdim=True))
        peak = self.channel_gate(context.amax(dim=(2, 3), keepdim=True))
        context = context * (average + peak).sigmoid()
        summary = [context.mean(dim=1, keepdim=True), context.amax(dim=1, keepdim=True)]
        return self.state(left).tanh(), context, self.choice(torch.cat(summary, dim=1)).sigmoid()
