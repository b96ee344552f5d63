"""The disparity transformer."""

from torch import Tensor, nn


class HeadAttention(nn.Module):
    """Attention among the heads of one token.

    Tokens do not see each other. That is what the published weights were trained with, so
    attending along the disparity axis, as the name suggests, would give wrong results.
    """

    def __init__(
        self, query: nn.Module, key: nn.Module, value: nn.Module, out: nn.Module, heads: int
    ) -> None:
        super().__init__()
        self.query = query
        self.key = key
        self.value = value
        self.out = out
        self.heads = heads

    def forward(self, tokens: Tensor) -> Tensor:
        """(N, C) to (N, C)."""
        query, key, value = (
            project(tokens).reshape(len(tokens), self.heads, -1)
            for project in (self.query, self.key, self.value)
        )
        scores = query @ key.transpose(1, 2) * query.shape[2] ** -0.5
        return self.out((scores.softmax(dim=2) @ value).flatten(1))


class DisparityTransformer(nn.Module):
    """Adds a code for each disparity, then runs encoder layers on every voxel.

    `codes` is (rows, C). A volume may not be deeper than that, unless `stretch` allows the
    table to be interpolated.
    """

    def __init__(self, codes: nn.Parameter, stretch: bool, layers: nn.Module) -> None:
        super().__init__()
        self.codes = codes
        self.stretch = stretch
        self.layers = layers

    def forward(self, volume: Tensor) -> Tensor:
        """(B, C, D, H, W) to (B, C, D, H, W)."""
        batch, channels, depth, height, width = volume.shape
        codes: Tensor = self.codes
        if depth > len(codes):
            if not self.stretch:
                raise TooDeepError(len(codes), depth)
            codes = nn.functional.interpolate(
                codes.T[None], size=depth, mode="linear", align_corners=True
            )[0].T
        tokens = volume.permute(0, 3, 4, 2, 1) + codes[:depth]
        tokens = self.layers(tokens.reshape(-1, channels))
        return tokens.reshape(batch, height, width, depth, channels).permute(0, 4, 3, 1, 2)


class TooDeepError(ValueError):
    """The volume has more disparities than the transformer has codes."""

    def __init__(self, rows: int, depth: int) -> None:
        super().__init__(f"{depth} disparity codes are needed and the table has {rows}")
        self.rows = rows
        self.depth = depth
