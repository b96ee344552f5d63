"""Fuses five levels of features, coarsest first, as in DPT."""

from collections.abc import Sequence

from torch import Tensor, nn

from enginesmith.models.sharp.network.weights import Weights

_LEVELS = 5


class Residual(nn.Sequential):
    def forward(self, x: Tensor) -> Tensor:
        return x + super().forward(x)


def _resnet(weights: Weights) -> Residual:
    first, second = ((weights / "residual" / index).conv() for index in (1, 3))
    return Residual(nn.ReLU(), first, nn.ReLU(), second)


class Fusion(nn.Module):
    """Adds a side input to the running map. The first fusion has no running map to add to."""

    def __init__(self, weights: Weights, first: bool = False, doubles: bool = False) -> None:
        super().__init__()
        self.resnet1 = nn.Identity() if first else _resnet(weights / "resnet1")
        self.resnet2 = _resnet(weights / "resnet2")
        self.deconv = (weights / "deconv").doubling() if doubles else nn.Identity()
        self.out_conv = (weights / "out_conv").conv()

    def forward(self, running: Tensor | None, side: Tensor) -> Tensor:
        x = side if running is None else running + self.resnet1(side)
        return self.out_conv(self.deconv(self.resnet2(x)))


class Decoder(nn.Module):
    def __init__(self, weights: Weights, finest_width: int) -> None:
        super().__init__()
        coarser = [(weights / "convs" / level).conv(bias=False) for level in range(1, _LEVELS)]
        projects = weights / "convs.0" or finest_width != coarser[0].out_channels
        finest = (weights / "convs.0").conv(bias=False) if projects else nn.Identity()
        self.convs = nn.ModuleList([finest, *coarser])
        self.fusions = nn.ModuleList(
            Fusion(weights / "fusions" / level, first=level == _LEVELS - 1, doubles=level > 0)
            for level in range(_LEVELS)
        )

    def forward(self, levels: Sequence[Tensor]) -> Tensor:
        """Maps, finest first, to one of the finest's size."""
        running = None
        for level in reversed(range(_LEVELS)):
            running = self.fusions[level](running, self.convs[level](levels[level]))
        assert running is not None
        return running
