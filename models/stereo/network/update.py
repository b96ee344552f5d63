"""One refinement step at 1/4 of the input's size."""

import torch
from torch import Tensor, nn

from enginesmith.models.stereo.network.block import Block


class MotionEncoder(Block):
    """Encodes the looked-up costs and the disparity they were read at."""

    costs: nn.Module
    disparity: nn.Module
    out: nn.Module

    def forward(self, costs: Tensor, disparity: Tensor) -> Tensor:
        return self.out(torch.cat([self.costs(costs), self.disparity(disparity)], dim=1))


class ConvGru(Block):
    """A convolutional GRU whose gates read a mixture of the input and the state."""

    update: nn.Module
    reset: nn.Module
    candidate: nn.Module

    def forward(self, state: Tensor, x: Tensor, mixture: Tensor) -> Tensor:
        """Returns the change of the state, (B, hidden, H, W)."""
        remembered = self.reset(mixture).sigmoid() * state
        candidate = self.candidate(torch.cat([remembered, x], dim=1)).tanh()
        return self.update(mixture).sigmoid() * (candidate - state)


class SelectiveGru(Block):
    """Blends, pixel by pixel, a GRU with a small kernel and one with a large kernel."""

    inlet: nn.Module
    mix: nn.Module
    small: ConvGru
    large: ConvGru

    def forward(self, state: Tensor, x: Tensor, choice: Tensor) -> Tensor:
        """Returns the next state; `choice` (B, 1, H, W) is the small GRU's share."""
        x = self.inlet(x)
        mixture = self.mix(torch.cat([x, state], dim=1))
        small, large = self.small(state, x, mixture), self.large(state, x, mixture)
        return state + small * choice + large * (1 - choice)


class Update(Block):
    """Advances the hidden state and reads a correction of the disparity from it."""

    motion: MotionEncoder
    gru: SelectiveGru
    head: nn.Module

    def forward(
        self, state: Tensor, context: Tensor, choice: Tensor, costs: Tensor, disparity: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Returns the next state and the correction (B, 1, H, W), in pixels of this scale."""
        x = torch.cat([context, self.motion(costs, disparity), disparity], dim=1)
        state = self.gru(state, x, choice)
        return state, self.head(state)
