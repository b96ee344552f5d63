"""A detector's queries: read, judged once the two sides' are paired, and drawn."""

import math
from collections.abc import Iterator, Sequence

import numpy as np
from PIL import Image

from enginesmith.common.base.arrays import Arrays
from enginesmith.common.gates.metrics import Comparison, worst_output
from enginesmith.common.vision.objects import Objects
from enginesmith.common.vision.pictures import drawings
from enginesmith.common.vision.queries import THRESHOLD, Matching, decode, match
from enginesmith.common.vision.results import drawn
from enginesmith.common.vision.tasks import Detection

OUTPUTS = {"logits", "pred_boxes"}


def queries(outputs: Arrays, classes: int, height: int, width: int) -> Iterator[Objects]:
    """Each image's. A logit more than there are classes stands for the background."""
    for logits, boxes in zip(outputs["logits"], outputs["pred_boxes"], strict=True):
        yield decode(logits, boxes, height, width, background=logits.shape[1] > classes)


def figures(
    c: Comparison, classes: int, at_least: int, box_px: float, rescored: float
) -> dict[str, float]:
    """A faint query has changed if it moves by `box_px`, or by that share of its score."""
    size = c.inputs["pixel_values"].shape[-2:]
    sides = (queries(side, classes, *size) for side in (c.reference, c.candidate))
    matchings = [match(a, b, at_least) for a, b in zip(*sides, strict=True)]
    error = _paired_error(c, matchings, [np.arange(len(m.partner)) for m in matchings])
    return {
        "error": error,
        "all_queries_error": error,
        "objects_error": _paired_error(c, matchings, [m.ours for m in matchings]),
        "faint_changed": max(m.faint_changed(box_px, rescored) for m in matchings),
        "boxes_changed": np.fmax.reduce([m.changed_percent for m in matchings]),
        "box_px": np.fmax.reduce([m.box_error for m in matchings]),
    }


def _paired_error(c: Comparison, matchings: Sequence[Matching], rows: list[np.ndarray]) -> float:
    """The worst output's, over these rows of each image and their partners."""
    if not len(ours := np.concatenate(rows)):
        return math.nan
    images = np.repeat(np.arange(len(rows)), list(map(len, rows)))
    theirs = np.concatenate([m.partner[own] for m, own in zip(matchings, rows, strict=True)])
    per_query = c.reference["logits"].shape[:2]
    reference, candidate = (
        {name: x[images, chosen] if x.shape[:2] == per_query else x for name, x in side.items()}
        for side, chosen in ((c.reference, ours), (c.candidate, theirs))
    )
    return worst_output(Comparison(c.inputs, reference, candidate))


def pictures(labels: Sequence[str], c: Comparison) -> dict[str, Image.Image]:
    """The input may be normalised, so its range is stretched back to that of a photo."""
    given = np.resize(c.inputs["pixel_values"][0], (3, *c.inputs["pixel_values"].shape[2:]))
    pixels = np.interp(given, (given.min(), given.max()), (0, 255)).transpose(1, 2, 0)

    def draw(outputs: Arrays) -> Image.Image:
        found = next(queries(outputs, len(labels), *pixels.shape[:2]))
        return drawn(pixels, found.scoring(THRESHOLD), Detection(labels).label)

    return drawings(c, draw, "objects")
