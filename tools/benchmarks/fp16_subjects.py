"""The FP32 graphs and samples of two benchmarks: `fp16_subjects.py NAME FOLDER [SEEN]`."""

import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image
from polygraphy.json import save_json
from skimage import data

from enginesmith.common.export.onnx_export import export_graph
from enginesmith.common.graph.files import save_model
from enginesmith.models.hf import media
from enginesmith.models.hf.inputs import Sources
from enginesmith.models.hf.recipe import hf_recipe
from enginesmith.models.hf.settings import HfSettings

SEEN = 4  # The first samples go to each tool; the rest judge it.
_SEEN_PHOTOS = ("chelsea", "astronaut", "coffee", "rocket")
# Each gives three views. None of them is among the seen ones.
_OTHER_PHOTOS = (
    *("camera", "retina", "coins", "immunohistochemistry", "stereo_motorcycle", "brick"),
    *("hubble_deep_field", "grass", "gravel", "moon", "clock", "text"),
)
_TEXTS, _MORE_TEXTS = (Path(__file__).with_name(f"{n}_texts.txt") for n in ("unseen", "seen"))


@dataclass(frozen=True)
class Subject:
    model: str
    task: str
    budget: float
    sizes: dict[str, int]
    outputs: tuple[str, ...] = ()


SUBJECTS = {
    "t5-small": Subject("google-t5/t5-small", "feature-extraction", 0.002, {"sequence_length": 64}),
    "flan-t5-small": Subject(
        "google/flan-t5-small", "feature-extraction", 0.002, {"sequence_length": 64}
    ),
    "resnet-50": Subject("microsoft/resnet-50", "image-classification", 0.0025, {}),
    "dinov2-small": Subject(
        "facebook/dinov2-small",
        "feature-extraction",
        0.003,
        {},
        ("last_hidden_state", "pooler_output"),
    ),
    "detr-resnet-50": Subject(
        "facebook/detr-resnet-50", "object-detection", 0.01, {"height": 384, "width": 384}
    ),
}


def _photos(folder: Path, seen: int) -> Iterator[Path]:
    """More seen ones than there are such photos are parts of those, a photo's together."""
    each = seen // len(_SEEN_PHOTOS)
    views = [(name, index > 0) for name in _SEEN_PHOTOS for index in range(each)]
    views += [(name, index > 0) for index in range(3) for name in _OTHER_PHOTOS]
    chances = np.random.default_rng(1), np.random.default_rng(0)
    for index, (name, is_cut) in enumerate(views):
        pixels, chance = getattr(data, name)(), chances[index >= seen]
        pixels = pixels[0] if isinstance(pixels, tuple) else pixels
        if is_cut:
            size = (np.array(pixels.shape[:2]) * chance.uniform(0.4, 0.8)).astype(int)
            top, left = chance.integers(0, pixels.shape[:2] - size)
            pixels = pixels[top : top + size[0], left : left + size[1]]
        Image.fromarray(pixels).save(path := folder / f"{index}.bmp")
        yield path


def _write(subject: Subject, folder: Path, seen: int = SEEN) -> None:
    if "sequence_length" in subject.sizes:
        texts = [*media.texts([])[:SEEN], *media.texts([str(_MORE_TEXTS)])]
        sources = Sources(texts=[*texts[:seen], str(_TEXTS)])
    else:
        sources = Sources(images=list(_photos(folder, seen)))
    settings = HfSettings(subject.model, subject.task, sizes=subject.sizes, outputs=subject.outputs)
    recipe = hf_recipe(settings, sources)
    feeds = [dict(sample.inputs) for sample in recipe.samples]
    for part, some in (("seen", feeds[:seen]), ("unseen", feeds[seen:])):
        (folder / part).mkdir(exist_ok=True)
        for index, feed in enumerate(some):
            np.savez(folder / part / f"{index:03}.npz", allow_pickle=False, **feed)
    save_json(feeds[:seen], str(folder / "seen.json"))
    save_model(export_graph(recipe, recipe.outputs).model, folder / "model.onnx")


if __name__ == "__main__":
    _write(SUBJECTS[sys.argv[1]], Path(sys.argv[2]), *map(int, sys.argv[3:]))
