"""The geometry of a random scene: walls, a floor, and curved cut-outs in front of them.

A surface's disparity is a quadratic in the left image's coordinates, so the point that a right
pixel sees has a closed form, and the ground truth is exact.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from enginesmith.models.stereo.training.draws import Draws

_SURFACES_PER_PIXEL_OF_SIDE = 0.265  # About 100 in a scene of 256x512
_PLANES = 3  # The back wall, the floor and a side wall, which have no outline.
_ENDLESS = 1e5


class Surfaces(NamedTuple):
    """One value per surface in each field. Lengths are in pixels of the left image."""

    x: Tensor
    y: Tensor
    disparity: Tensor  # At (x, y)
    slope_x: Tensor
    slope_y: Tensor
    bulge: Tensor  # How far the disparity falls from the centre to the outline
    cos: Tensor  # Of the outline's rotation
    sin: Tensor
    length: Tensor  # Half of each side
    breadth: Tensor
    squareness: Tensor  # 0 is an ellipse, 1 a rectangle
    wobble: Tensor
    wobble_rate: Tensor
    hole: Tensor  # The hollow share of the outline
    bar_rate: Tensor  # Radians per pixel of a grating
    bar_gap: Tensor  # -1 or less leaves the surface solid


def draw_surfaces(draws: Draws, batch: int, height: int, width: int, max_disp: int) -> Surfaces:
    """Fields are (batch, surfaces)."""
    count = _PLANES + round(_SURFACES_PER_PIXEL_OF_SIDE * math.sqrt(height * width))
    shape = (batch, count)
    index = torch.arange(count, device=draws.device)
    plane, floor, wall = index < _PLANES, index == 1, index == 2

    near = (max_disp - 4) * draws.uniform(0.3, 1, batch, 1) ** 1.7
    far = near * draws.uniform(0, 0.9, batch, 1) ** 2
    span = near - far
    # Some scenes are nearly empty, and some are cluttered.
    present = plane | (index < draws.uniform(8, 1.3 * count, batch, 1))
    depth = draws.uniform(0, 1, *shape) ** draws.uniform(0.7, 2.5, batch, 1)

    length = draws.log_uniform(0.02, 0.4, *shape) * width
    thin = draws.chance(0.3, *shape)
    breadth = torch.where(
        thin, draws.log_uniform(0.8, 8, *shape), length * draws.log_uniform(0.2, 1, *shape)
    )
    upright = draws.index(2, *shape) * (math.pi / 2) + 0.05 * draws.normal(*shape)
    angle = torch.where(draws.chance(0.4, *shape), upright, draws.uniform(0, math.pi, *shape))

    tilt = (span / width) * draws.log_uniform(0.05, 1.5, *shape)
    slope_x = draws.normal(*shape) * tilt
    slope_y = draws.normal(*shape) * tilt
    steep = span * draws.uniform(0.3, 1.2, *shape) * draws.chance(0.7, *shape)
    slope_y = torch.where(floor, steep / height, slope_y)
    slope_x = torch.where(plane, 0.4 * slope_x, slope_x)
    slope_x = torch.where(wall, steep / width * draws.normal(*shape), slope_x)
    slope_y = torch.where(plane & ~floor, 0.3 * slope_y, slope_y)

    x = torch.where(plane, draws.uniform(0.2, 0.8, *shape), draws.uniform(-0.1, 1.1, *shape))
    y = torch.where(plane, draws.uniform(0.2, 0.8, *shape), draws.uniform(-0.1, 1.1, *shape))
    bulge = breadth * draws.uniform(-0.04, 0.12, *shape) * draws.chance(0.6, *shape)
    solid = plane | thin
    return Surfaces(
        x=x * width + ~present * _ENDLESS,
        y=y * height,
        disparity=far + torch.where(plane, 0.05, depth) * span,
        slope_x=slope_x.clamp(-0.35, 0.35),
        slope_y=slope_y,
        bulge=torch.minimum(bulge, 0.2 * span) * ~plane,
        cos=angle.cos(),
        sin=angle.sin(),
        length=torch.where(plane, _ENDLESS, length),
        breadth=torch.where(plane, _ENDLESS, breadth),
        squareness=draws.uniform(-1, 2.5, *shape).clamp(0, 1),
        wobble=draws.uniform(0, 0.7, *shape) * (draws.chance(0.45, *shape) & ~solid),
        wobble_rate=draws.log_uniform(1.5, 12, *shape),
        hole=draws.uniform(0.2, 0.9, *shape) * (draws.chance(0.2, *shape) & ~solid),
        bar_rate=draws.log_uniform(0.08, 0.5, *shape),
        bar_gap=torch.where(draws.chance(0.1, *shape) & ~solid, draws.uniform(0, 0.9, *shape), -2),
    )


class Hit(NamedTuple):
    """Where a ray meets a surface."""

    disparity: Tensor  # Minus infinity for a miss
    along: Tensor  # Pixels from the centre, in the outline's own axes
    across: Tensor


def intersect(s: Surfaces, x: Tensor, y: Tensor, view: Tensor) -> Hit:
    """Casts the rays of pixels (x, y); `view` is 0 for the left camera and 1 for the right."""
    dy = y - s.y
    # Along this row the disparity is p + q dx + r dx², and the view sees dx - view * disparity.
    per_length, per_breadth = 1 / s.length, 1 / s.breadth
    u1, u0 = s.cos * per_length, s.sin * dy * per_length
    v1, v0 = -s.sin * per_breadth, s.cos * dy * per_breadth
    p = s.disparity + s.slope_y * dy - s.bulge * (u0 * u0 + v0 * v0)
    q = s.slope_x - 2 * s.bulge * (u0 * u1 + v0 * v1)
    r = -s.bulge * (u1 * u1 + v1 * v1)
    linear, constant = 1 - view * q, x - s.x + view * p
    discriminant = linear * linear - 4 * view * r * constant
    dx = 2 * constant / (linear + discriminant.clamp_min(0).sqrt()).clamp_min(1e-3)

    u, v = u0 + u1 * dx, v0 + v1 * dx
    reach = torch.lerp(u * u + v * v, torch.maximum(u * u, v * v), s.squareness)
    reach = reach + s.wobble * (1 + _wave(u * s.wobble_rate + 1) * _wave(v * s.wobble_rate + 2))
    along, across = u * s.length, v * s.breadth
    inside = (reach < 1) & (reach >= s.hole) & (_wave(along * s.bar_rate) > s.bar_gap)
    seen = inside & (discriminant > 0) & (linear > 1e-3)
    return Hit(torch.where(seen, p + (q + r * dx) * dx, -math.inf), along, across)


def _wave(angle: Tensor) -> Tensor:
    """Nearly a sine, from two parabolas, at a fraction of the cost."""
    turn = angle * (0.5 / math.pi)
    phase = 2 * (turn - turn.floor()) - 1
    return 4 * phase * (phase.abs() - 1)
