"""From decoded features to disparity, and to the offsets of each Gaussian."""

from torch import Tensor, nn

from enginesmith.models.sharp.network.decoder import Residual
from enginesmith.models.sharp.network.settings import Settings
from enginesmith.models.sharp.network.weights import Weights


class GroupNorm(nn.Module):
    """Its means are taken an axis at a time.

    A group has up to 9.4 million values. One running sum of so many loses digits in float32, and
    overflows in half precision.
    """

    def __init__(self, weights: Weights, settings: Settings) -> None:
        super().__init__()
        self.weight, self.bias = weights.take("weight", 1), weights.take("bias", 1)
        self.groups, self.epsilon = settings.group_norm_groups, settings.group_norm_eps
        if len(self.weight) % self.groups:
            raise ValueError(f"{self.groups} groups do not divide {len(self.weight)} channels")

    def forward(self, x: Tensor) -> Tensor:
        centred = x - self._mean(x)
        deviation = (self._mean(centred * centred) + self.epsilon).sqrt()
        return centred * (self.weight.view(-1, 1, 1) / deviation) + self.bias.view(-1, 1, 1)

    def _mean(self, x: Tensor) -> Tensor:
        """(1, C, H, W) to (1, C, 1, 1), each channel with its group's mean."""
        channels = x.mean(3).mean(2).reshape(self.groups, -1)
        return channels.mean(1, keepdim=True).expand_as(channels).reshape(1, -1, 1, 1)


def disparity_head(weights: Weights) -> nn.Sequential:
    """(1, C, 768, 768) to (1, layers, 1536, 1536)."""
    return nn.Sequential(
        *((weights / 0).conv(), (weights / 1).doubling(bias=True)),
        *((weights / 2).conv(), nn.ReLU()),
        *((weights / 4).conv(), nn.ReLU()),
    )


def offset_head(weights: Weights, prediction: Weights, settings: Settings) -> nn.Sequential:
    """(1, C, 768, 768) to (1, attributes * layers, 768, 768)."""

    def block(stored: Weights) -> Residual:
        return Residual(
            *(GroupNorm(stored / 0, settings), nn.ReLU(), (stored / 2).conv()),
            *(GroupNorm(stored / 3, settings), nn.ReLU(), (stored / 5).conv()),
        )

    blocks = (block(weights / index / "residual") for index in (0, 1))
    return nn.Sequential(*blocks, nn.ReLU(), (weights / 3).conv(), nn.ReLU(), prediction.conv())
