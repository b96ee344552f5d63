"""Procedural textures that tile: clouds, blotches, grain, stripes and grids."""

import math

import torch
from torch import Tensor

from enginesmith.models.stereo.training.draws import Draws

SIDE = 256


def make_textures(draws: Draws, count: int) -> Tensor:
    """Returns (count, SIDE, SIDE, 3), each with mean 0 and deviation 1."""
    texture = torch.zeros(count, 3, SIDE, SIDE, device=draws.device)
    # Painting hard-edged patches over each other gives the occlusion edges and the flat areas
    # of photographs, which noise alone lacks.
    for coat in range(5):
        grey = draws.normal(count, 1, 1, 1)
        paint = grey + draws.normal(count, 3, 1, 1) * draws.uniform(0, 0.6, count, 1, 1, 1)
        paint = paint + _noise(draws, count) * draws.log_uniform(0.03, 1, count, 1, 1, 1)
        field = torch.where(
            draws.chance(0.25, count, 1, 1, 1), _stripes(draws, count), _noise(draws, count)
        )
        sharpness = draws.log_uniform(2, 40, count, 1, 1, 1)
        cover = ((field - draws.uniform(-0.3, 1.8, count, 1, 1, 1)) * sharpness).sigmoid()
        texture = torch.lerp(texture, paint, cover) if coat else paint
    return _standardised(texture).permute(0, 2, 3, 1).contiguous()


def sample(textures: Tensor, which: Tensor, u: Tensor, v: Tensor) -> Tensor:
    """Bilinear samples (..., 3) of texture `which` at texel coordinates that wrap around."""
    texels = textures.reshape(-1, 3)
    column, row = u.floor(), v.floor()

    def corner(down: int, across: int) -> Tensor:
        y, x = (row.long() + down) % SIDE, (column.long() + across) % SIDE
        return texels[(which.long() * SIDE + y) * SIDE + x]

    top, bottom = (
        torch.lerp(corner(down, 0), corner(down, 1), (u - column)[..., None]) for down in (0, 1)
    )
    return torch.lerp(top, bottom, (v - row)[..., None])


def _noise(draws: Draws, count: int) -> Tensor:
    """Noise with a power-law spectrum, (count, 1, SIDE, SIDE)."""
    down = torch.fft.fftfreq(SIDE, device=draws.device)[:, None]
    across = torch.fft.rfftfreq(SIDE, device=draws.device)
    grain = draws.log_uniform(1, 8, count, 1, 1, 1) ** draws.chance(0.3, count, 1, 1, 1)
    frequency = (down**2 + (across * grain) ** 2).sqrt()
    knee = draws.log_uniform(0.004, 0.08, count, 1, 1, 1)
    amplitude = (frequency + knee) ** -draws.uniform(1, 3.2, count, 1, 1, 1)
    white = torch.fft.rfft2(draws.normal(count, 1, SIDE, SIDE))
    return _standardised(torch.fft.irfft2(white * amplitude))


def _stripes(draws: Draws, count: int) -> Tensor:
    """Stripes or grids, the repetition that misleads a matcher, (count, 1, SIDE, SIDE)."""
    angle = torch.arange(SIDE, device=draws.device) * (2 * math.pi / SIDE)
    periods = draws.log_uniform(1, 32, 2, count, 1, 1, 1).round()
    across, down = (angle * periods[0]).sin(), (angle[:, None] * periods[1]).sin()
    grid = torch.where(
        draws.chance(0.5, count, 1, 1, 1), across * down, torch.maximum(across, down)
    )
    return 1.5 * torch.where(draws.chance(0.5, count, 1, 1, 1), across, grid)


def _standardised(images: Tensor) -> Tensor:
    centred = images - images.mean(dim=(2, 3), keepdim=True)
    return centred / centred.std(dim=(1, 2, 3), keepdim=True).clamp_min(1e-6)
