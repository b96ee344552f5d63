"""The hub models' FP32 graphs, and the inputs that the benchmarks plan and judge them on."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from skimage import data

from enginesmith.common.export.tracing.onnx_export import export_graph
from enginesmith.common.graph.files import save_model
from enginesmith.models.hf import media
from enginesmith.models.hf.inputs import Sources
from enginesmith.models.hf.recipe import hf_recipe
from enginesmith.models.hf.settings import HfSettings

FEW, SEEN = 4, 32  # The samples that a tool gets for FP16, and for 8 bits
_SEEN_PHOTOS = ("chelsea", "astronaut", "coffee", "rocket")
_PEERS_PHOTOS = (
    *("camera", "retina", "coins", "immunohistochemistry", "stereo_motorcycle", "brick"),
    *("hubble_deep_field", "grass", "gravel", "moon", "clock", "text"),
)
_TUNING_PHOTOS = ("camera", "retina", "coins", "brick", "hubble_deep_field", "text")
_REPORTED_PHOTOS = (*(name for name in _PEERS_PHOTOS if name not in _TUNING_PHOTOS), "page", "cell")
# The inputs that judge a file, by folder: photos, the views of each, and sentences. No number of
# the planner's may be chosen with the `reported` ones in view.
_OTHERS = {
    "unseen": (_PEERS_PHOTOS, 3, "unseen"),
    "tuning": (_TUNING_PHOTOS, 5, "unseen"),
    "reported": (_REPORTED_PHOTOS, 4, "reported"),
}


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
EIGHT_BIT_BUDGETS = {"resnet-50": 0.05, "dinov2-small": 0.2, "t5-small": 0.12}
# No number of the planner's may be chosen with these models in view.
ONLY_REPORTED = {
    "mobilenetv3-small": Subject(
        "timm/mobilenetv3_small_100.lamb_in1k", "image-classification", 0.01, {}
    ),
    "efficientnet-b0": Subject("timm/efficientnet_b0.ra_in1k", "image-classification", 0.01, {}),
    "resnet-18": Subject("timm/resnet18.a1_in1k", "image-classification", 0.002, {}),
    "distilbert": Subject(
        "distilbert/distilbert-base-uncased", "feature-extraction", 0.002, {"sequence_length": 64}
    ),
}


def _photos(folder: Path, views: Sequence[tuple[str, bool]], seed: int) -> Iterator[Path]:
    """Each view is a photo's name, and whether only a part of it is taken."""
    chance = np.random.default_rng(seed)
    for index, (name, is_cut) in enumerate(views):
        pixels = getattr(data, name)()
        pixels = pixels[0] if isinstance(pixels, tuple) else pixels
        if is_cut:
            size = (np.array(pixels.shape[:2]) * chance.uniform(0.4, 0.8)).astype(int)
            top, left = chance.integers(0, pixels.shape[:2] - size)
            pixels = pixels[top : top + size[0], left : left + size[1]]
        Image.fromarray(pixels).save(path := folder / f"{index}.bmp")
        yield path


def _texts(name: str) -> list[str]:
    return list(media.texts([str(Path(__file__).with_name(f"{name}_texts.txt"))]))


def _sources(subject: Subject, folder: Path, seen: int) -> dict[str, list[Any]]:
    """By folder. More `seen` photos than there are such are parts of those, a photo's together."""
    if "sequence_length" in subject.sizes:
        texts = [*media.texts([])[:FEW], *_texts("seen")]
        others = {part: _texts(name) for part, (*_, name) in _OTHERS.items()}
        return {"seen": texts[:seen], "few": texts[:FEW], **others}
    views = {
        part: [(name, index > 0) for name in _SEEN_PHOTOS for index in range(count // FEW)]
        for part, count in (("seen", seen), ("few", FEW))
    }
    for part, (names, count, _) in _OTHERS.items():
        views[part] = [(name, index > 0) for index in range(count) for name in names]
    return {
        part: list(_photos(folder / part, some, seed=int(part == "seen")))
        for part, some in views.items()
    }


def write(name: str, folder: Path, seen: int = SEEN) -> None:
    """`model.onnx` and a folder for each kind of input, unless they are there."""
    if (folder / "model.onnx").exists():
        return
    subject = (SUBJECTS | ONLY_REPORTED)[name]
    for part in ("seen", "few", *_OTHERS):
        (folder / part).mkdir(parents=True, exist_ok=True)
    parts = _sources(subject, folder, seen)
    every = [source for sources in parts.values() for source in sources]
    is_text = "sequence_length" in subject.sizes
    settings = HfSettings(subject.model, subject.task, sizes=subject.sizes, outputs=subject.outputs)
    recipe = hf_recipe(settings, Sources(texts=every) if is_text else Sources(images=every))
    feeds = [dict(sample.inputs) for sample in recipe.samples]
    files = [folder / part / f"{i:03}.npz" for part in parts for i in range(len(parts[part]))]
    for file, feed in zip(files, feeds, strict=True):
        np.savez(file, allow_pickle=False, **feed)
    save_model(export_graph(recipe, recipe.outputs).model, folder / "model.onnx")
