"""A user's own recipe, whose samples are the calibration set unless images are given."""

import numpy as np
from torch import Tensor, nn

from enginesmith.common.base.errors import InputError
from enginesmith.common.export.sampling import checked_samples
from enginesmith.common.export.user_file import recipe_from_file
from enginesmith.common.runners.pytorch import PyTorch
from enginesmith.models.imx.card import Card
from enginesmith.models.imx.preprocessing import Preprocessing
from enginesmith.models.imx.sources.subject import Subject


class _ByPosition(nn.Module):
    def __init__(self, model: nn.Module, name: str) -> None:
        super().__init__()
        self.model = model
        self._name = name

    def forward(self, images: Tensor) -> object:
        return self.model(**{self._name: images})


def own_subject(target: str, size: tuple[int, int] | None) -> Subject:
    recipe = recipe_from_file(target)
    first, *_ = samples = checked_samples(recipe)
    (name, example), *others = first.inputs.items()
    if others or example.ndim != 4 or example.dtype != np.float32:
        found = ", ".join(f"{key} {a.dtype} {a.shape}" for key, a in first.inputs.items())
        raise InputError(
            f"The camera gives one float32 image (B, C, H, W); {target} takes {found}."
        )
    if size not in (None, example.shape[2:]):
        raise InputError(f"--imgsz contradicts the recipe, whose samples are {example.shape}.")
    output, *more = PyTorch(recipe.module.eval())(first.inputs).values()
    classifies = not more and output.ndim == 2 and output.shape[1] > 1
    chances = classifies and output.min() >= 0 and np.allclose(output.sum(axis=1), 1, atol=1e-3)
    card = Card(
        "classify" if classifies else "other",
        Preprocessing("stretch", *example.shape[2:]),
        tuple(map(str, range(output.shape[1]))) if classifies else (),
        gives_logits=classifies and not chances,
    )
    inputs = np.concatenate([sample.inputs[name] for sample in samples])
    module = _ByPosition(recipe.module, name).eval()
    return Subject(recipe.name, module, card, recipe.origin, recipe.notes, inputs)
