"""The arithmetic between the networks and the Gaussians, in forms that subtract nothing close."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from enginesmith.models.sharp.conventions import CELLS, SIDE

_FARTHEST = 100  # Times the nearest depth
_PLACE_STEP, _COLOUR_STEP = 0.001, 0.1  # What an offset of 1 moves
_LARGEST_SCALE = 10  # Times the first guess, a cell's size


class RelativeDepth(nn.Module):
    def forward(self, disparity: Tensor, factor: Tensor) -> tuple[Tensor, Tensor]:
        """Returns nearness, the nearest depth over each pixel's, and the nearest depth.

        Depth itself is never formed, since it can pass the range of half precision.
        """
        disparity = disparity.clamp(1e-4, 1e4)
        largest = disparity.amax((1, 2, 3))
        least = factor / largest
        nearest = least + 1e-6
        return (disparity / largest * (nearest / least)).clamp_min(1 / _FARTHEST), nearest


class Gaussians(nn.Module):
    """Moves a first guess for each 2x2 cell and layer by the predicted offsets."""

    def __init__(self) -> None:
        super().__init__()
        centres = (2 * torch.arange(CELLS) + 1) / CELLS - 1
        self.centres: Tensor = nn.Buffer(centres, persistent=False)

    def forward(
        self, image: Tensor, nearness: Tensor, nearest: Tensor, geometry: Tensor, texture: Tensor
    ) -> tuple[Tensor, ...]:
        """Offsets are (1, attributes * layers, CELLS, CELLS). See `conventions` for the results."""
        guess = F.max_pool2d(nearness, 2)
        right, down, closer = _attributes(geometry, 1, 1, 1)
        size, turn, tilt, tint, opacity = _attributes(texture, 3, 1, 3, 3, 1)

        depth = nearest / (0.001 + _shifted_softplus(guess, _PLACE_STEP * closer))
        x = depth * (self.centres + _PLACE_STEP * right)
        y = depth * (self.centres[:, None] + _PLACE_STEP * down)
        spread = _LARGEST_SCALE - 1
        growth = (size * (_LARGEST_SCALE / spread) - math.log(spread)).sigmoid()
        scales = depth * (4 / SIDE * _LARGEST_SCALE) * growth
        rotations = torch.cat([turn + 1, tilt])
        rotations = rotations / (rotations * rotations).sum(0).sqrt().clamp_min(1e-12)
        plain = F.avg_pool2d(image, 2).clamp(0.01, 0.99).reshape(3, 1, CELLS, CELLS)
        colours = _linear(((plain / (1 - plain)).log() + _COLOUR_STEP * tint).sigmoid())
        rows = (
            v.flatten(1).T[None] for v in (torch.cat([x, y, depth]), scales, rotations, colours)
        )
        return *rows, opacity.sigmoid().flatten(1)


def _attributes(offsets: Tensor, *widths: int) -> tuple[Tensor, ...]:
    """Each (width, layers, CELLS, CELLS)."""
    return offsets.reshape(sum(widths), -1, CELLS, CELLS).split(list(widths))


def _shifted_softplus(value: Tensor, shift: Tensor) -> Tensor:
    """log(1 + (exp(value) - 1) exp(shift)).

    ONNX has no expm1 or log1p. Without them a far point, whose value is 0.01, loses two digits.
    """
    grown = 2 * (value / 2).sinh() * (value / 2 + shift).exp()
    return 2 * (grown / (2 * (1 + grown).sqrt())).asinh()


def _linear(srgb: Tensor) -> Tensor:
    return torch.where(srgb <= 0.04045, srgb / 12.92, ((srgb + 0.055) / 1.055) ** 2.4)
