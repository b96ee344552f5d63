"""The FP32 graphs and samples of the FP16 benchmark: `fp16_subjects.py NAME FOLDER`."""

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
_TEXTS = Path(__file__).with_name("unseen_texts.txt")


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


def _photos(folder: Path) -> Iterator[Path]:
    chance = np.random.default_rng(0)
    for index, name in enumerate(_SEEN_PHOTOS + 3 * _OTHER_PHOTOS):
        pixels = getattr(data, name)()
        pixels = pixels[0] if isinstance(pixels, tuple) else pixels
        if index >= SEEN + len(_OTHER_PHOTOS):
            size = (np.array(pixels.shape[:2]) * chance.uniform(0.4, 0.8)).astype(int)
            top, left = chance.integers(0, pixels.shape[:2] - size)
            pixels = pixels[top : top + size[0], left : left + size[1]]
        Image.fromarray(pixels).save(path := folder / f"{index}.bmp")
        yield path


def _write(subject: Subject, folder: Path) -> None:
    if "sequence_length" in subject.sizes:
        sources = Sources(texts=[*media.texts([])[:SEEN], str(_TEXTS)])
    else:
        sources = Sources(images=list(_photos(folder)))
    settings = HfSettings(subject.model, subject.task, sizes=subject.sizes, outputs=subject.outputs)
    recipe = hf_recipe(settings, sources)
    feeds = [dict(sample.inputs) for sample in recipe.samples]
    for part, some in (("seen", feeds[:SEEN]), ("unseen", feeds[SEEN:])):
        (folder / part).mkdir(exist_ok=True)
        for index, feed in enumerate(some):
            np.savez(folder / part / f"{index}.npz", allow_pickle=False, **feed)
    save_json(feeds[:SEEN], str(folder / "seen.json"))
    save_model(export_graph(recipe, recipe.outputs).model, folder / "model.onnx")


if __name__ == "__main__":
    _write(SUBJECTS[sys.argv[1]], Path(sys.argv[2]))
