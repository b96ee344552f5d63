"""What a checkpoint's shapes do not say."""

from typing import Annotated

from pydantic import BaseModel, Field

_Count = Annotated[int, Field(strict=True, gt=0)]
_Blocks = Annotated[tuple[Annotated[int, Field(strict=True, ge=0)], ...], Field(min_length=2)]
_Epsilon = Annotated[float, Field(strict=True, gt=0, lt=1)]


class Settings(BaseModel, frozen=True):
    """The defaults are the published model's."""

    vit_heads: _Count = 16
    tap_blocks: _Blocks = (5, 11)  # From 0. Their outputs are the two finest levels.
    group_norm_groups: _Count = 8
    layer_norm_eps: _Epsilon = 1e-6
    group_norm_eps: _Epsilon = 1e-5
