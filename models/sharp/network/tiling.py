"""Overlapping tiles as tables of indices.

Tiles start on patch borders. So each patch is embedded once, and cutting and stitching are one
Gather each, where the original has hundreds of slices.
"""

from dataclasses import dataclass

import numpy as np

TILE = 24  # Patches along a tile's side
TOKENS = TILE * TILE + 1  # With the class token


@dataclass(frozen=True)
class Tiling:
    """One size of the image, in patches."""

    count: int  # Tiles along a side
    step: int

    @property
    def side(self) -> int:
        return (self.count - 1) * self.step + TILE

    def cut(self) -> np.ndarray:
        """(tiles, TILE * TILE): which of the image's patches each tile holds."""
        along = np.arange(self.count)[:, None] * self.step + np.arange(TILE)
        return (along[:, None, :, None] * self.side + along[:, None]).reshape(self.count**2, -1)

    def stitch(self) -> np.ndarray:
        """(side, side): which of all the tiles' tokens stands at each place.

        Two tiles share their overlap half and half.
        """
        place, trim = np.arange(self.side), (TILE - self.step) // 2
        tile = ((place - trim) // self.step).clip(0, self.count - 1)
        inside = place - tile * self.step
        return (tile[:, None] * self.count + tile) * TOKENS + 1 + inside[:, None] * TILE + inside


FULL, HALF, QUARTER = PYRAMID = Tiling(5, 18), Tiling(3, 12), Tiling(1, TILE)


def cut_pyramid() -> np.ndarray:
    """(35, TILE * TILE), into the patches of the three sizes laid end to end."""
    starts = np.cumsum([0, *(tiling.side**2 for tiling in PYRAMID)])
    return np.concatenate([t.cut() + start for t, start in zip(PYRAMID, starts, strict=False)])


def stitch_pyramid(tiling: Tiling) -> np.ndarray:
    """As `Tiling.stitch`, into the tokens of all 35 tiles."""
    return tiling.stitch() + TOKENS * sum(t.count**2 for t in PYRAMID[: PYRAMID.index(tiling)])
