"""Reads the filtered volume and the all-pairs correlation around the current disparity."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from enginesmith.models.stereo.network.block import Block
from enginesmith.models.stereo.network.layers import divisor, length_of, views


class Tables(NamedTuple):
    """What no iteration changes. The positions that are read lie along axis 2 of each."""

    volume: Tensor  # (B, C, D, H, W), by disparity
    correlation: Tensor  # (B, 1, W, H, W), by the right image's column
    levels: int


class LookupTables(Block):
    levels: int

    def forward(self, pair: Tensor) -> Tensor:
        """Features (2B, C, H, W), left views first, to the correlation of `Tables`."""
        left, right = views(pair)
        ours, theirs = divisor(length_of(pair.permute(0, 2, 3, 1))).chunk(2)
        all_pairs = right @ left.transpose(2, 3) / theirs[..., None] / ours[:, :, None]
        return all_pairs.transpose(1, 2)[:, None]


class TapPositions(nn.Module):
    """Turns a disparity into whole positions and weights; this needs every bit of float32."""

    def forward(
        self, disparity: Tensor, by_column: bool, span: int, length: int, radius: int
    ) -> tuple[Tensor, Tensor, Tensor]:
        """For a level with `length` positions, each the mean of `span` of the table's.

        Returns positions (B, 1, taps + 1, H, W), and each tap's weight for the one below and for
        the one above. A position outside the level has no weight.
        """
        columns = torch.arange(float(disparity.shape[3]), device=disparity.device)
        centre = (columns - disparity if by_column else disparity)[:, None] / span
        whole = centre.floor()
        offsets = torch.arange(-radius, radius + 2, dtype=torch.int32, device=centre.device)
        wanted = whole.int() + offsets.view(-1, 1, 1)
        positions = wanted.clamp(0, length - 1)
        weight, fraction = (positions == wanted) / span, centre - whole
        return positions, weight[:, :, :-1] * (1 - fraction), weight[:, :, 1:] * fraction


class Lookup(Block):
    """Linear interpolation at `2 * radius + 1` taps, on every level of both tables.

    Neighbouring taps share their fraction, so `2 * radius + 2` positions serve them all. A coarser
    level is averaged as it is read. Nothing is copied or stored, so it is one kernel in an engine.
    """

    radius: int

    def __post_init__(self) -> None:
        self.positions = TapPositions()

    def forward(self, disparity: Tensor, tables: Tables) -> Tensor:
        """(B, 1, H, W) to (B, levels * (C + 1) * taps, H, W); the correlation is channel C."""
        parts = [
            self._taps(table, disparity, table is tables.correlation, 2**level)
            for level in range(tables.levels)
            for table in (tables.volume, tables.correlation)
        ]
        return torch.cat(parts, dim=1).flatten(1, 2)

    def _taps(self, table: Tensor, disparity: Tensor, by_column: bool, span: int) -> Tensor:
        _, channels, length, *_ = table.shape
        positions, below, above = self.positions(
            disparity, by_column, span, length // span, self.radius
        )
        rows = (positions * span + step for step in range(span))
        first, *others = (table.gather(2, row.expand(-1, channels, -1, -1, -1)) for row in rows)
        read = sum(others, first)
        return read[:, :, :-1] * below.to(read.dtype) + read[:, :, 1:] * above.to(read.dtype)
