"""The Gaussians' colour and depth, seen from the photo's own camera."""

from collections.abc import Mapping

import numpy as np
from PIL import Image

from enginesmith.common.base.arrays import Arrays
from enginesmith.common.gates.metrics import Comparison
from enginesmith.common.vision.pictures import heat_map, heat_maps
from enginesmith.models.sharp.conventions import CELLS, COLOURS, OPACITIES, POSITIONS
from enginesmith.models.sharp.splats import srgb


def blended(outputs: Arrays) -> tuple[np.ndarray, np.ndarray]:
    """Linear colour (CELLS, CELLS, 3) and inverse depth (CELLS, CELLS), of each cell's layers."""
    depth = outputs[POSITIONS].reshape(-1, CELLS, CELLS, 3)[..., 2:]
    values = np.concatenate([outputs[COLOURS].reshape(-1, CELLS, CELLS, 3), 1 / depth], axis=3)
    order = depth.argsort(axis=0)
    opacity = np.take_along_axis(outputs[OPACITIES].reshape(depth.shape), order, 0)
    seen = opacity * np.cumprod(np.concatenate([np.ones_like(opacity[:1]), 1 - opacity[:-1]]), 0)
    mean = (seen * np.take_along_axis(values, order, 0)).sum(0) / seen.sum(0).clip(1e-12)
    return mean[..., :3], mean[..., 3]


def preview(outputs: Arrays, height: int, width: int) -> Image.Image:
    """Colour beside depth, in the photo's proportions. Near is bright."""
    colour, nearness = blended(outputs)
    painted = (255 * srgb(colour)).round().clip(0, 255).astype(np.uint8)
    both = Image.fromarray(np.hstack([painted, np.asarray(heat_map(nearness))]))
    scale = CELLS / max(height, width)
    return both.resize((2 * max(round(width * scale), 1), max(round(height * scale), 1)))


def compared(c: Comparison) -> Mapping[str, Image.Image]:
    return heat_maps(blended(c.reference)[1], blended(c.candidate)[1], "inverse depth")
