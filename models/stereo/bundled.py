"""The samples that an export uses when the user gives no pairs."""

from collections.abc import Iterator

import numpy as np
import torch

from enginesmith.common.base.arrays import Sample
from enginesmith.models.stereo.pairs import Pair, graph_inputs, motorcycle, near_scene
from enginesmith.models.stereo.settings import StereoSettings
from enginesmith.models.stereo.training.draws import Draws
from enginesmith.models.stereo.training.scenes import SceneMaker
from enginesmith.models.stereo.training.textures import make_textures

_SCENES, _TEXTURES = 2, 8


def bundled_samples(settings: StereoSettings, calibrates: bool) -> list[Sample]:
    """The last is held out. Calibration needs more than two, and is judged on the real pair."""
    (real, truth), near = motorcycle(*settings.size), near_scene(*settings.size, settings.max_disp)
    if not calibrates:
        return [_sample(pair, settings) for pair in (real, near)]
    made = [*rendered_pairs(_SCENES, settings), near]
    labels = np.stack([truth[None]] * settings.batch)
    return [*(_sample(pair, settings) for pair in made), _sample(real, settings, labels)]


def rendered_pairs(count: int, settings: StereoSettings) -> Iterator[Pair]:
    """Seeded scenes like those that the starter was trained on."""
    draws = Draws(0, torch.device("cpu"))
    atlas, make = make_textures(draws, _TEXTURES), SceneMaker(1, settings.height, settings.width)
    for index in range(count):
        images = make(draws, atlas, settings.max_disp)[:2]
        yield Pair(f"rendered scene {index}", *(i[0].permute(1, 2, 0).numpy() for i in images))


def _sample(pair: Pair, settings: StereoSettings, labels: np.ndarray | None = None) -> Sample:
    pairs = [pair.resized(*settings.size)] * settings.batch
    return Sample(pair.name, graph_inputs(pairs, settings.uint8, settings.camera), labels)
