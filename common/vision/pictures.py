"""Pictures of what a gate compared, for the HTML report."""

from collections.abc import Callable

import numpy as np
from PIL import Image

from enginesmith.common.base.arrays import Arrays, is_float
from enginesmith.common.gates.metrics import Comparison

# Lightness rises all the way, so a picture also reads in grey.
_COLOURS = np.array([(12, 8, 56), (88, 24, 128), (184, 56, 108), (244, 132, 44), (252, 244, 160)])
_SMALLEST_SIDE = 16  # Of an output's last two axes, for them to be drawn as they are


def heat_map(values: np.ndarray, span: tuple[float, float] | None = None) -> Image.Image:
    """(H, W) in colours. By default the span leaves out outliers, which would flatten the rest."""
    low, high = span or _span(values)
    stops = np.linspace(low, max(high, low + 1e-30), len(_COLOURS))
    channels = [np.interp(np.nan_to_num(values, nan=np.inf), stops, c) for c in _COLOURS.T]
    return Image.fromarray(np.stack(channels, axis=2).round().astype(np.uint8))


def heat_maps(reference: np.ndarray, candidate: np.ndarray, what: str) -> dict[str, Image.Image]:
    """Both on one scale, and their difference on its own."""
    span = _span(reference)
    with np.errstate(invalid="ignore"):
        apart = np.where(reference == candidate, 0, np.abs(candidate - reference))
    most = _span(apart)[1]
    return {
        f"Reference: {what}, from {span[0]:.3g} to {span[1]:.3g}": heat_map(reference, span),
        "Candidate": heat_map(candidate, span),
        f"Difference, from 0 to {most:.2g}": heat_map(apart, (0, most)),
    }


def drawings(
    c: Comparison, draw: Callable[[Arrays], Image.Image], what: str
) -> dict[str, Image.Image]:
    """A drawing of each side's outputs, and where the two differ."""
    reference, candidate = draw(c.reference), draw(c.candidate)
    apart = np.abs(np.asarray(reference, float) - np.asarray(candidate, float)).max(axis=2)
    where = heat_map(apart, (0, 255))
    return {f"Reference: {what}": reference, "Candidate": candidate, "Difference": where}


def first_output(c: Comparison) -> dict[str, Image.Image]:
    """For a model that has no picture of its own."""
    for name, expected in c.reference.items():
        if is_float(expected) and expected.size:
            return heat_maps(_plane(expected), _plane(c.candidate[name]), name)
    return {}


def _plane(array: np.ndarray) -> np.ndarray:
    if array.ndim >= 2 and min(array.shape[-2:]) >= _SMALLEST_SIDE:
        return array.reshape(-1, *array.shape[-2:])[0, :2048, :2048].astype(np.float64)
    flat = array.reshape(-1)[: 2**16].astype(np.float64)
    side = int(np.ceil(np.sqrt(flat.size)))
    return np.pad(flat, (0, -flat.size % side)).reshape(-1, side)


def _span(values: np.ndarray) -> tuple[float, float]:
    finite = values[np.isfinite(values)]
    low, high = np.percentile(finite, (1, 99)) if finite.size else (0, 0)
    return float(low), float(high)
