"""Instance normalisation that reads its input twice and writes it once.

TensorRT's own transposes the map, normalises it and applies the activation in three passes.
"""

from torch import Tensor, nn


class Moments(nn.Module):
    """A module, so that a precision plan can name it: these sums need float32."""

    def forward(self, x: Tensor, eps: float) -> tuple[Tensor, Tensor]:
        """Each channel's mean, and the inverse of its deviation."""
        # Moments about a typical value do not cancel, as those about 0 would on a flat image.
        row, column = (side // 2 for side in x.shape[2:])
        pivot = x[:, :, row : row + 1, column : column + 1].float()
        first, second = (d.mean((2, 3), keepdim=True) for d in (x - pivot, (x - pivot).square()))
        return pivot + first, ((second - first.square()).relu() + eps).rsqrt()


class InstanceNorm2d(nn.InstanceNorm2d):
    def __init__(self, *arguments: object, **named: object) -> None:
        super().__init__(*arguments, **named)  # type: ignore[arg-type]
        self.moments = Moments()

    def forward(self, input: Tensor) -> Tensor:
        if self.training or self.track_running_stats:
            return super().forward(input)
        mean, scale = self.moments(input, self.eps)
        if not self.affine:
            return (input - mean) * scale
        return (input - mean) * (scale * self.weight[:, None, None]) + self.bias[:, None, None]
