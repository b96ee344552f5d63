"""Reads the filtered volume and the all-pairs correlation around the current disparity."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from enginesmith.models.stereo.network.layers import UnitLength


@dataclass(frozen=True)
class Tables:
    """What no iteration changes.

    Each pixel owns a run of rows in each table: a zero, then every pyramid level followed by
    a zero. A tap outside its level is clamped onto one of those zeros. In `volume` the runs are
    interleaved, so that neighbouring pixels at one disparity read neighbouring rows.
    The other fields have one entry per level of `volume`, then one per level of `correlation`.
    """

    volume: Tensor  # (rows, C)
    correlation: Tensor  # (rows, 1)
    first_row: Tensor  # (B, 2 * levels, H, W)
    zero_after: Tensor  # (B, 2 * levels, H, W): the row that follows the level
    step: Tensor  # (2 * levels, 1, 1): from one row of a run to the next
    origin: Tensor  # (2 * levels, 1, W): the position read at disparity 0
    slope: Tensor  # (2 * levels, 1, 1): how that position moves with the disparity


class LookupTables(nn.Module):
    """Builds both pyramids, once."""

    def __init__(self, levels: int) -> None:
        super().__init__()
        self.levels = levels
        self.unit = UnitLength()

    def forward(self, volume: Tensor, pair: Tensor) -> Tables:
        """Takes a volume (B, C, D, H, W) and features (2B, C', H, W), left views first."""
        batch, channels, depth, height, width = volume.shape
        device = volume.device
        left, right = self.unit(pair, 1).transpose(1, 2).chunk(2)
        all_pairs = left.transpose(2, 3) @ right
        costs = volume.movedim(1, 4).reshape(batch, depth, -1, channels)

        level = torch.arange(float(self.levels), device=device).view(-1, 1, 1)
        pixel = torch.arange(batch * height * width, device=device).view(batch, 1, height, width)
        shrink = 0.5**level
        lengths = [(shrink * side).long() for side in (depth, width)]
        steps = [torch.full_like(lengths[0], step) for step in (height * width, 1)]
        first_rows = [
            (pixel // step * ((n + 1).sum() + 1) + (n + 1).cumsum(0) - n) * step + pixel % step
            for n, step in zip(lengths, steps, strict=True)
        ]
        first_row, step = torch.cat(first_rows, dim=1).int(), torch.cat(steps).int()
        column = torch.arange(float(width), device=device) * shrink
        return Tables(
            volume=self._pyramid(costs),
            correlation=self._pyramid(all_pairs.reshape(-1, width, 1)),
            first_row=first_row,
            zero_after=first_row + torch.cat(lengths).int() * step,
            step=step,
            origin=torch.cat([column * 0, column]),
            slope=torch.cat([shrink, -shrink]),
        )

    def _pyramid(self, level: Tensor) -> Tensor:
        """(N, length, ..., C) to (rows, C)."""
        zero = level.new_zeros(len(level), 1, *level.shape[2:])
        runs = [zero, level, zero]
        for _ in range(1, self.levels):
            even = level.shape[1] // 2 * 2
            level = (level[:, 0:even:2] + level[:, 1:even:2]) * 0.5
            runs += [level, zero]
        return torch.cat(runs, dim=1).flatten(0, -2)


class TapPositions(nn.Module):
    """Turns a disparity into table rows and a fraction; this needs every bit of float32."""

    def forward(self, disparity: Tensor, tables: Tables, radius: int) -> tuple[Tensor, Tensor]:
        """Returns rows (taps + 1, B, 2 * levels, H, W) and fractions (B, 2 * levels, H, W)."""
        position = disparity * tables.slope + tables.origin
        whole = position.floor()
        offsets = torch.arange(-radius, radius + 2, dtype=torch.int32, device=disparity.device)
        at_zero = offsets.view(-1, 1, 1, 1, 1) * tables.step + tables.first_row
        rows = torch.maximum(whole.int() * tables.step + at_zero, tables.first_row - tables.step)
        return torch.minimum(rows, tables.zero_after), position - whole


class Lookup(nn.Module):
    """Linear interpolation at `2 * radius + 1` taps, one step apart, on every level.

    Neighbouring taps share their fraction, so one gather of `2 * radius + 2` whole rows serves
    them all, and no GridSample is needed.
    """

    def __init__(self, radius: int) -> None:
        super().__init__()
        self.radius = radius
        self.positions = TapPositions()

    def forward(self, disparity: Tensor, tables: Tables) -> Tensor:
        """(B, 1, H, W) to (B, levels * (C + 1) * taps, H, W), the correlation as channel C."""
        batch, _, height, width = disparity.shape
        rows, fractions = self.positions(disparity, tables, self.radius)
        levels, channels = rows.shape[2] // 2, tables.volume.shape[1]
        volume_rows, correlation_rows = rows.split([levels, levels], dim=2)
        read = (
            F.embedding(volume_rows, tables.volume),
            F.embedding(correlation_rows, tables.correlation),
        )
        # Moving one axis is a fast transpose in every runtime; a general one is ten times slower.
        samples = torch.cat(read, dim=5).movedim(5, 3)

        is_correlation = torch.arange(channels + 1, device=rows.device) // channels
        source = torch.arange(levels, device=rows.device)[:, None] + is_correlation * levels
        weight = fractions.index_select(1, source.flatten()).to(samples.dtype)
        weight = weight.reshape(batch, levels, channels + 1, height, width)
        below, above = samples[:-1], samples[1:]
        taps = below + (above - below) * weight
        by_tap = (taps.transpose(0, 1) if batch > 1 else taps).reshape(batch, -1, height, width)
        # The weights expect the taps innermost. On export this moves into the next convolution.
        order = torch.arange(by_tap.shape[1], device=rows.device).view(len(taps), -1).T
        return by_tap.index_select(1, order.flatten())
