"""The FP32 graphs and samples of the FP16 benchmark: `fp16_subjects.py NAME FOLDER`."""

import sys
from dataclasses import dataclass
from pathlib import Path

_PHOTOS = (
    "chelsea",
    "astronaut",
    "coffee",
    "rocket",
    "camera",
    "retina",
    "coins",
    "immunohistochemistry",
)
SEEN = 4  # The first samples go to each tool; the rest judge it.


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


def _write(subject: Subject, folder: Path) -> None:
    import numpy as np
    from PIL import Image
    from polygraphy.json import save_json
    from skimage import data

    from enginesmith.common.export.onnx_export import export_graph
    from enginesmith.common.graph.files import save_model
    from enginesmith.models.hf.inputs import Sources
    from enginesmith.models.hf.recipe import hf_recipe
    from enginesmith.models.hf.settings import HfSettings

    photos = [] if "sequence_length" in subject.sizes else [folder / f"{n}.bmp" for n in _PHOTOS]
    for path in photos:
        Image.fromarray(getattr(data, path.stem)()).save(path)
    settings = HfSettings(subject.model, subject.task, sizes=subject.sizes, outputs=subject.outputs)
    recipe = hf_recipe(settings, Sources(images=photos))
    feeds = [dict(sample.inputs) for sample in recipe.samples]
    for part, some in (("seen", feeds[:SEEN]), ("unseen", feeds[SEEN:])):
        (folder / part).mkdir(exist_ok=True)
        for index, feed in enumerate(some):
            np.savez(folder / part / f"{index}.npz", allow_pickle=False, **feed)
    save_json(feeds[:SEEN], str(folder / "seen.json"))
    save_model(export_graph(recipe, recipe.outputs), folder / "model.onnx")


if __name__ == "__main__":
    _write(SUBJECTS[sys.argv[1]], Path(sys.argv[2]))
