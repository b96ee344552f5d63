"""The 3-D hourglass that filters the cost volume, guided by the left image's features."""

from collections.abc import Sequence

from torch import Tensor, nn

from enginesmith.models.stereo.network.block import Block
from enginesmith.models.stereo.network.layers import joined


class FeatureGate(Block):
    """Scales a volume (B, C, D, H, W) by a sigmoid of image features (B, C', H, W)."""

    gate: nn.Module

    def forward(self, volume: Tensor, features: Tensor | None) -> Tensor:
        if features is None:
            raise ValueError("a feature gate stands where the network has no image features")
        return volume * self.gate(features).sigmoid()[:, :, None]


class Guided(Block):
    """A chain of 3-D blocks that hands the image features to the gates among them."""

    blocks: nn.ModuleList

    def forward(self, volume: Tensor, features: Tensor | None = None) -> Tensor:
        for block in self.blocks:
            guided = isinstance(block, FeatureGate | Guided)
            volume = block(volume, features) if guided else block(volume)
        return volume


class Merge(Block):
    """Passes one volume through `branch`, joins a second to it, and filters the result."""

    branch: nn.Module
    join: str
    out: Guided

    def forward(self, through: Tensor, skip: Tensor, features: Tensor | None = None) -> Tensor:
        return self.out(joined(self.branch(through), skip, self.join), features)


class Hourglass(Block):
    """Three steps down to 1/32, two merges back to 1/8, and a last merge with the input.

    The last merge's branch holds the transformer. Searched networks run it on the decoded
    volume; the unsearched one runs it on the hourglass's input (`branch_on_input`).
    """

    down: nn.ModuleList
    up: nn.ModuleList
    enlarge: nn.Module
    last: Merge
    branch_on_input: bool

    def forward(self, volume: Tensor, features: Sequence[Tensor]) -> Tensor:
        """(B, C, D, H, W) to (B, C', D, H, W); `features` are at 1/8, 1/16 and 1/32."""
        levels = [volume]
        for block, guide in zip(self.down, features, strict=True):
            levels.append(block(levels[-1], guide))
        x = levels.pop()
        for merge, guide in zip(self.up, features[-2::-1], strict=True):
            x = merge(x, levels.pop(), guide)
        x = self.enlarge(x)
        return self.last(volume, x) if self.branch_on_input else self.last(x, volume)
