"""What a checkpoint's shapes do not say."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Settings:
    """The defaults are the published model's."""

    vit_heads: int = 16
    tap_blocks: tuple[int, ...] = (5, 11)  # From 0. Their outputs are the two finest levels.
    group_norm_groups: int = 8
    layer_norm_eps: float = 1e-6
    group_norm_eps: float = 1e-5
