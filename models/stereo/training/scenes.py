"""Renders random stereo pairs with exact disparity."""

from collections.abc import Callable
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from enginesmith.models.stereo.training import textures
from enginesmith.models.stereo.training.camera import photograph
from enginesmith.models.stereo.training.draws import Draws
from enginesmith.models.stereo.training.surfaces import (
    Surfaces,
    draw_surfaces,
    intersect,
)

_RAYS = 2  # Per pixel, side by side, so that an outline can stand between two columns.
_DEPTH_STEPS = 64  # Per pixel of disparity, in deciding which surface is in front.


class Scenes(NamedTuple):
    """A batch of pairs."""

    left: Tensor  # (B, 3, H, W), 0..255
    right: Tensor
    disparity: Tensor  # (B, 1, H, W), pixels; may leave the range on a slanted surface


class _Materials(NamedTuple):
    """One value per surface in each field."""

    pattern: Tensor
    grain: Tensor
    zoom: Tensor  # Texels per pixel
    contrast: Tensor
    grain_contrast: Tensor
    gloss: Tensor
    offset: Tensor
    red: Tensor  # The logarithm of the colour
    green: Tensor
    blue: Tensor


class SceneMaker:
    """Makes batches of one size. `compiled` fuses the ray casting, which is most of the work."""

    def __init__(self, batch: int, height: int, width: int, compiled: bool = False) -> None:
        self._size = (batch, height, width)
        self._nearest: Callable[..., Tensor] = torch.compile(_nearest) if compiled else _nearest
        self._shade: Callable[..., tuple[Tensor, Tensor]] = (
            torch.compile(_shade) if compiled else _shade
        )

    @torch.no_grad()
    def __call__(self, draws: Draws, atlas: Tensor, max_disp: int) -> Scenes:
        """`atlas` comes from `make_textures`; it is costly, and serves many batches."""
        batch, height, width = self._size
        surfaces = draw_surfaces(draws, batch, height, width, max_disp)
        materials = _draw_materials(draws, batch, surfaces.x.shape[1], len(atlas))

        # Rays are indexed (view, scene, row, column).
        view = torch.arange(2.0, device=draws.device).view(2, 1, 1, 1)
        x = (torch.arange(width * _RAYS, device=draws.device) + 0.5) / _RAYS
        y = torch.arange(height, device=draws.device) + 0.5
        # Rectification is never perfect.
        y = y[:, None] + view * 0.25 * draws.normal(batch, 1, 1)
        nearest = self._nearest(surfaces, x, y, view)
        light, disparity = self._shade(surfaces, materials, atlas, nearest, x, y, view)

        light = F.avg_pool2d(light.flatten(0, 1).permute(0, 3, 1, 2), (1, _RAYS))
        left, right = photograph(draws, light.unflatten(0, (2, batch)))
        return Scenes(left, right, disparity[0, :, None, :, ::_RAYS])


def _draw_materials(draws: Draws, batch: int, count: int, atlas_size: int) -> _Materials:
    shape = (batch, count)
    saturation = draws.log_uniform(0.03, 0.7, *shape)
    grey = draws.normal(*shape) * draws.uniform(0.2, 0.9, batch, 1)
    red, green, blue = grey + saturation * draws.normal(3, *shape)
    return _Materials(
        pattern=draws.index(atlas_size, *shape),
        grain=draws.index(atlas_size, *shape),
        zoom=draws.log_uniform(0.15, 1.3, *shape),
        contrast=draws.log_uniform(0.02, 0.8, *shape),
        grain_contrast=draws.log_uniform(0.005, 0.15, *shape),
        gloss=draws.log_uniform(0.02, 0.3, *shape) * draws.chance(0.3, *shape),
        offset=draws.uniform(0, 4 * textures.SIDE, *shape),
        red=red,
        green=green,
        blue=blue,
    )


def _nearest(surfaces: Surfaces, x: Tensor, y: Tensor, view: Tensor) -> Tensor:
    """The index of the surface that each ray meets first."""
    spread = Surfaces(*(field.T[:, None, :, None, None] for field in surfaces))
    disparity = intersect(spread, x, y, view).disparity.clamp_min(-_DEPTH_STEPS)
    # The index rides in the low digits, because a plain maximum is far faster than an argmax.
    count = len(disparity)
    index = torch.arange(count, device=x.device).view(-1, 1, 1, 1, 1)
    return ((disparity * _DEPTH_STEPS).floor() * count + index).amax(dim=0).long() % count


def _shade(
    surfaces: Surfaces,
    materials: _Materials,
    atlas: Tensor,
    nearest: Tensor,
    x: Tensor,
    y: Tensor,
    view: Tensor,
) -> tuple[Tensor, Tensor]:
    """Returns each ray's light (2, B, rows, columns, 3) and its disparity."""
    scene = torch.arange(nearest.shape[1], device=nearest.device).view(-1, 1, 1)
    surface = Surfaces(*(field[scene, nearest] for field in surfaces))
    m = _Materials(*(field[scene, nearest] for field in materials))
    hit = intersect(surface, x, y, view)
    u, v = hit.along + m.offset, hit.across - m.offset

    pattern = textures.sample(atlas, m.pattern, u * m.zoom, v * m.zoom)
    grain = textures.sample(atlas, m.grain, v * 0.9, u * 0.9)
    # Shadows fall across surfaces, so an edge in the light need not be an edge in depth.
    disparity = hit.disparity.nan_to_num(neginf=-1.0)
    shadow = textures.sample(
        atlas, materials.pattern[:, :1, None], (x + view * disparity) * 0.12, y * 0.12
    )[..., :1]
    # A reflection lies behind its mirror, so it moves less between the views.
    mirrored = (x + view * disparity * 0.7 + m.offset) * 0.15
    reflection = textures.sample(atlas, m.grain, mirrored, y * 0.15)[..., :1]

    colour = torch.stack([m.red, m.green, m.blue], dim=-1)
    colour = colour + pattern * m.contrast[..., None] + grain * m.grain_contrast[..., None]
    return (colour + 0.12 * shadow + reflection * m.gloss[..., None]).exp(), disparity
