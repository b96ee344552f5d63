"""An export's samples: the user's pairs, or else bundled ones."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import torch

from enginesmith.common.base.arrays import Sample
from enginesmith.common.export.sampling import full_batches
from enginesmith.models.stereo.pairs import Pair, graph_inputs, motorcycle, near_scene
from enginesmith.models.stereo.settings import StereoSettings
from enginesmith.models.stereo.training.draws import Draws
from enginesmith.models.stereo.training.scenes import SceneMaker
from enginesmith.models.stereo.training.textures import make_textures

_SCENES, _TEXTURES = 2, 8


def samples_of(pairs: Sequence[Pair], settings: StereoSettings) -> list[Sample]:
    """In batches, at the graph's size."""
    batches = full_batches([pair.resized(*settings.size) for pair in pairs], settings.batch)
    return [Sample(b[0].name, graph_inputs(b, settings.uint8, settings.camera)) for b in batches]


def bundled_samples(settings: StereoSettings, calibrates: bool) -> list[Sample]:
    """The last is held out. Calibration needs more than two, and is judged on the real pair."""
    (real, truth), near = motorcycle(*settings.size), near_scene(*settings.size, settings.max_disp)
    pairs = [*rendered_pairs(_SCENES, settings), near, real] if calibrates else [real, near]
    *first, last = (samples_of([pair], settings)[0] for pair in pairs)
    labels = np.stack([truth[None]] * settings.batch) if calibrates else None
    return [*first, replace(last, labels=labels)]


def rendered_pairs(count: int, settings: StereoSettings) -> Iterator[Pair]:
    """Seeded scenes like those that the starter was trained on."""
    draws = Draws(0, torch.device("cpu"))
    atlas, make = make_textures(draws, _TEXTURES), SceneMaker(1, settings.height, settings.width)
    for index in range(count):
        images = make(draws, atlas, settings.max_disp)[:2]
        yield Pair(f"rendered scene {index}", *(i[0].permute(1, 2, 0).numpy() for i in images))
