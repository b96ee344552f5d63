"""One refinement step at 1/4 of the input's size."""

import torch
from torch import Tensor, nn


class MotionEncoder(nn.Module):
    """Encodes the looked-up costs and the disparity they were read at."""

    def __init__(self, costs: nn.Module, disparity: nn.Module, out: nn.Module) -> None:
        super().__init__()
        self.costs = costs
        self.disparity = disparity
        self.out = out

    def forward(self, costs: Tensor, disparity: Tensor) -> Tensor:
        return self.out(torch.cat([self.costs(costs), self.disparity(disparity)], dim=1))


class ConvGru(nn.Module):
    """A convolutional GRU whose gates read a mixture of the input and the state."""

    def __init__(self, update: nn.Module, reset: nn.Module, candidate: nn.Module) -> None:
        super().__init__()
        self.update = update
        self.reset = reset
        self.candidate = candidate

    def forward(self, state: Tensor, x: Tensor, mixture: Tensor) -> Tensor:
        """Returns the change of the state, (B, hidden, H, W)."""
        remembered = self.reset(mixture).sigmoid() * state
        candidate = self.candidate(torch.cat([remembered, x], dim=1)).tanh()
        return self.update(mixture).sigmoid() * (candidate - state)


class SelectiveGru(nn.Module):
    """Blends, pixel by pixel, a GRU with a small kernel and one with a large kernel."""

    def __init__(self, inlet: nn.Module, mix: nn.Module, small: ConvGru, large: ConvGru) -> None:
        super().__init__()
        self.inlet = inlet
        self.mix = mix
        self.small = small
        self.large = large

    def forward(self, state: Tensor, x: Tensor, choice: Tensor) -> Tensor:
        """Returns the next state; `choice` (B, 1, H, W) is the small GRU's share."""
        x = self.inlet(x)
        mixture = self.mix(torch.cat([x, state], dim=1))
        small, large = self.small(state, x, mixture), self.large(state, x, mixture)
        return state + small * choice + large * (1 - choice)


class Update(nn.Module):
    """Advances the hidden state and reads a correction of the disparity from it."""

    def __init__(self, motion: MotionEncoder, gru: SelectiveGru, head: nn.Module) -> None:
        super().__init__()
        self.motion = motion
        self.gru = gru
        self.head = head

    def forward(
        self, state: Tensor, context: Tensor, choice: Tensor, costs: Tensor, disparity: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Returns the next state and the correction (B, 1, H, W), in pixels of this scale."""
        x = torch.cat([context, self.motion(costs, disparity), disparity], dim=1)
        state = self.gru(state, x, choice)
        return state, self.head(state)
