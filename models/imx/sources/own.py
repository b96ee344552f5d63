"""A user's own recipe, whose samples are the calibration set unless images are given."""

import numpy as np
import torch
from torch import Tensor, nn

from enginesmith.common.base.errors import InputError
from enginesmith.common.export.recipe import Recipe
from enginesmith.common.export.sampling import checked
from enginesmith.common.export.user_file import recipe_from_file
from enginesmith.common.runners.pytorch import PyTorch
from enginesmith.common.vision.frame_input import LUMA
from enginesmith.models.imx.card import Card, Framing
from enginesmith.models.imx.options import Normalisation
from enginesmith.models.imx.sources.subject import Normalising, Subject

_SLACK = 1e-3  # For a mean and a deviation that were typed with few digits


class _ByPosition(nn.Module):
    def __init__(self, model: nn.Module, name: str) -> None:
        super().__init__()
        self.model = model
        self._name = name

    def forward(self, images: Tensor) -> object:
        return self.model(**{self._name: images})


def own_subject(target: str, size: tuple[int, int] | None, stated: Normalisation | None) -> Subject:
    if not isinstance(recipe := recipe_from_file(target), Recipe):
        raise InputError(f"{target} gives a set of graphs, and the IMX500 runs one.")
    recipe = checked(recipe, {})
    first, *_ = samples = recipe.samples
    (name, example), *others = first.inputs.items()
    if others or example.ndim != 4 or example.dtype != np.float32 or example.shape[1] not in (1, 3):
        found = ", ".join(f"{key} {a.dtype} {a.shape}" for key, a in first.inputs.items())
        raise InputError(
            f"The camera gives one float32 image (B, C, H, W), in colour or grey; {target} takes "
            f"{found}."
        )
    if size not in (None, example.shape[2:]):
        raise InputError(f"--imgsz contradicts the recipe, whose samples are {example.shape}.")
    output, *more = PyTorch(recipe.module.eval())(first.inputs).values()
    classifies = not more and output.ndim == 2 and output.shape[1] > 1
    chances = classifies and output.min() >= 0 and np.allclose(output.sum(axis=1), 1, atol=1e-3)
    card = Card(
        "classify" if classifies else "other",
        Framing("stretch", *example.shape[2:]),
        tuple(map(str, range(output.shape[1]))) if classifies else (),
        gives_logits=classifies and not chances,
    )
    pictures = _pictures(np.concatenate([sample.inputs[name] for sample in samples]), stated)
    module: nn.Module = _ByPosition(recipe.module, name)
    if stated:
        module = Normalising(module, stated.mean, stated.deviation)
    if pictures.shape[1] == 1:
        to_grey = nn.utils.skip_init(nn.Conv2d, 3, 1, 1, bias=False)
        to_grey.weight = nn.Parameter(torch.tensor(LUMA).reshape(1, 3, 1, 1))
        module, pictures = nn.Sequential(to_grey, module), pictures.repeat(3, axis=1)
    return Subject(recipe.name, module.eval(), card, recipe.origin, recipe.notes, pictures)


def _pictures(samples: np.ndarray, stated: Normalisation | None) -> np.ndarray:
    """What the sensor would have given, for samples (N, C, H, W)."""
    if stated:
        if {len(stated.mean), len(stated.deviation)} - {1, samples.shape[1]}:
            raise InputError(
                f"--mean and --std take 1 or {samples.shape[1]} numbers for this recipe."
            )
        mean, deviation = (np.reshape(v, (-1, 1, 1)) for v in (stated.mean, stated.deviation))
        samples = (samples * deviation + mean).astype(np.float32)
    low, high = samples.min(), samples.max()
    if not -_SLACK <= low <= high <= 1 + _SLACK:
        undone = " with that normalisation undone" if stated else ""
        raise InputError(
            f"The camera gives RGB in 0..1, and the recipe's samples go from {low:.3g} to "
            f"{high:.3g}{undone}, so the network would be wrong on the chip. If a sample is "
            "(picture - MEAN) / STD, give --mean and --std, which are then built into the network. "
            "For samples in 0..255 that is --mean 0 --std 0.00392157."
        )
    return samples.clip(0, 1)
