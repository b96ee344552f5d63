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
    SURFACES,
    Surfaces,
    draw_surfaces,
    intersect,
)

_RAYS = 2  # Per pixel and axis, so that outlines are smooth as a lens makes them.
_TEXTURES_PER_SCENE = 8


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
    def __call__(self, draws: Draws, max_disp: int) -> Scenes:
        batch, height, width = self._size
        surfaces = draw_surfaces(draws, batch, height, width, max_disp)
        atlas = textures.make_textures(draws, batch * _TEXTURES_PER_SCENE)
        materials = _draw_materials(draws, batch, len(atlas))

        # Rays are indexed (view, scene, row, column).
        view = torch.arange(2.0, device=draws.device).view(2, 1, 1, 1)
        x, y = ((torch.arange(n * _RAYS, device=draws.device) + 0.5) / _RAYS for n in (width, height))
        # Rectification is never perfect.
        y = y[:, None] + view * 0.25 * draws.normal(batch, 1, 1)
        nearest = self._nearest(surfaces, x, y, view)
        light, disparity = self._shade(surfaces, materials, atlas, nearest, x, y, view)

        light = F.avg_pool2d(light.flatten(0, 1).permute(0, 3, 1, 2), _RAYS)
        left, right = photograph(draws, light.unflatten(0, (2, batch)))
        return Scenes(left, right, disparity[0, :, None, ::_RAYS, ::_RAYS])


def _draw_materials(draws: Draws, batch: int, atlas_size: int) -> _Materials:
    shape = (batch, SURFACES)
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
    spread = Surfaces(*(field[:, None, None] for field in surfaces))
    return intersect(spread, x[:, None], y[..., None], view[..., None]).disparity.argmax(dim=-1)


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
    shadow = textures.sample(atlas, scene, (x + view * disparity) * 0.12, y * 0.12)[..., :1]
    # A reflection lies behind its mirror, so it moves less between the views.
    mirrored = (x + view * disparity * 0.7 + m.offset) * 0.15
    reflection = textures.sample(atlas, m.grain, mirrored, y * 0.15)[..., :1]

    colour = torch.stack([m.red, m.green, m.blue], dim=-1)
    colour = colour + pattern * m.contrast[..., None] + grain * m.grain_contrast[..., None]
    return (colour + 0.12 * shadow + reflection * m.gloss[..., None]).exp(), disparity
