"""Reads the filtered volume and the all-pairs correlation around the current disparity."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from enginesmith.models.stereo.network.layers import UnitLength, views


@dataclass(frozen=True)
class Table:
    """A pyramid as rows, which no iteration changes.

    Each pixel owns a run of rows: a zero, then every level followed by a zero. A tap outside its
    level is clamped onto one of those zeros.
    """

    rows: Tensor  # (rows, C)
    step: int  # From one row of a run to the next
    first_row: Tensor  # (B, H, W, levels, 1)
    zero_before: Tensor  # The same shape
    zero_after: Tensor
    origin: Tensor | None  # (W, levels, 1): the position read at disparity 0, if that is not 0
    slope: Tensor  # (levels, 1): how that position moves with the disparity


@dataclass(frozen=True)
class TapWeights:
    """The layer that reads the taps, in the order of the gathered rows."""

    volume: Tensor  # ((1 + levels) * outputs, levels * (taps + 1) * C)
    bias: Tensor | None  # ((1 + levels) * outputs)
    correlation: Tensor  # (levels * taps, outputs)


class LookupTables(nn.Module):
    """Builds both pyramids, once."""

    def __init__(self, levels: int) -> None:
        super().__init__()
        self.levels = levels
        self.unit = UnitLength()

    def forward(self, volume: Tensor, pair: Tensor) -> tuple[Table, Table]:
        """Takes a volume (B, C, D, H, W) and features (2B, C', H, W), left views first."""
        batch, channels, depth, height, width = volume.shape
        left, right = (self.unit(view, 1) for view in views(pair))
        all_pairs = left.permute(0, 2, 3, 1) @ right.transpose(1, 2)
        # Its runs are interleaved, so that neighbouring pixels read neighbouring rows.
        costs = volume.movedim(1, 4).reshape(batch, depth, -1, channels)
        pixel = torch.arange(batch * height * width, dtype=torch.int32, device=volume.device)
        pixel = pixel.view(batch, height, width, 1, 1)
        shrink = 0.5 ** torch.arange(float(self.levels), device=volume.device)[:, None]
        columns = torch.arange(float(width), device=volume.device)[:, None, None] * shrink
        return (
            self._table(costs, pixel, None, shrink),
            self._table(all_pairs.reshape(-1, width, 1, 1), pixel, columns, -shrink),
        )

    def _table(self, level: Tensor, pixel: Tensor, origin: Tensor | None, slope: Tensor) -> Table:
        """From the finest `level` (N, length, step, C)."""
        count, _, step, channels = level.shape
        zero = level.new_zeros(count, 1, step, channels)
        runs, starts, lengths = [zero, level, zero], [1], [level.shape[1]]
        for _ in range(1, self.levels):
            half = lengths[-1] // 2
            level = level[:, : 2 * half].reshape(count, half, 2, step, channels).mean(2)
            runs += [level, zero]
            starts.append(starts[-1] + lengths[-1] + 1)
            lengths.append(half)
        start, length = (pixel.new_tensor(counts)[:, None] * step for counts in (starts, lengths))
        skipped = torch.arange(count, dtype=torch.int32, device=pixel.device)
        skipped = (skipped * ((starts[-1] + lengths[-1]) * step))[:, None]
        first_row = (pixel.view(count, step) + skipped).view_as(pixel) + start
        rows = torch.cat(runs, dim=1).flatten(0, -2)
        return Table(rows, step, first_row, first_row - step, first_row + length, origin, slope)


class TapPositions(nn.Module):
    """Turns a disparity into table rows and a fraction; this needs every bit of float32."""

    def forward(self, disparity: Tensor, table: Table, radius: int) -> tuple[Tensor, Tensor]:
        """Returns rows (B, H, W, levels, taps + 1) and fractions (B * H * W, levels, 1)."""
        position = disparity.view(*table.first_row.shape[:3], 1, 1) * table.slope
        position = position if table.origin is None else position + table.origin
        whole = position.floor()
        offsets = torch.arange(-radius, radius + 2, dtype=torch.int32, device=disparity.device)
        rows = (whole.int() * table.step + table.first_row) + offsets * table.step
        rows = torch.minimum(torch.maximum(rows, table.zero_before), table.zero_after)
        return rows, (position - whole).flatten(0, 2)


class Lookup(nn.Module):
    """Linear interpolation at `2 * radius + 1` taps on every level, and the layer that reads them.

    Neighbouring taps share their fraction, so one gather of `2 * radius + 2` whole rows serves them
    all. The layer is linear, so it is applied to those rows as they lie, and what is interpolated
    is its result, which is far narrower.
    """

    def __init__(self, radius: int) -> None:
        super().__init__()
        self.radius = radius
        self.positions = TapPositions()

    def weights(self, weight: Tensor, bias: Tensor | None, levels: int) -> TapWeights:
        """`weight` (outputs, levels * (C + 1) * taps) has the correlation as channel C."""
        by_tap = weight.reshape(len(weight), levels, -1, 2 * self.radius + 1)
        volume = by_tap[:, :, :-1].transpose(2, 3)
        zero = torch.zeros_like(volume[:, :, :1])
        below, above = torch.cat([volume, zero], dim=2), torch.cat([zero, volume], dim=2)
        # The result at the whole positions, and then what each level's fraction adds to it
        own_level = torch.eye(levels, device=weight.device).view(levels, 1, levels, 1, 1)
        matrix = torch.cat([below[None], (above - below) * own_level]).flatten(2).flatten(0, 1)
        bias = bias if bias is None else F.pad(bias, (0, levels * len(bias)))
        return TapWeights(matrix, bias, by_tap[:, :, -1].flatten(1).T)

    def forward(self, disparity: Tensor, tables: tuple[Table, Table], layer: TapWeights) -> Tensor:
        """(B, 1, H, W) to (B, outputs, H, W)."""
        batch, _, height, width = disparity.shape
        volume, correlation = tables

        rows, fractions = self.positions(disparity, volume, self.radius)
        read = F.embedding(rows, volume.rows).view(len(fractions), -1)
        parts = F.linear(read, layer.volume, layer.bias)
        factors = F.pad(fractions.to(parts.dtype), (0, 0, 1, 0), value=1)
        result = (parts.view(*factors.shape[:2], -1) * factors).sum(1)

        rows, fractions = self.positions(disparity, correlation, self.radius)
        read = F.embedding(rows, correlation.rows).view(*fractions.shape[:2], -1)
        below, above = read[..., :-1], read[..., 1:]
        taps = below + (above - below) * fractions.to(read.dtype)
        result = torch.addmm(result, taps.flatten(1), layer.correlation)
        return result.view(batch, height, width, -1).permute(0, 3, 1, 2)
