"""A timm or transformers image classifier, by its name on the hub or from a folder."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from PIL import Image
from torch import Tensor, nn

from enginesmith.common.base.errors import InputError
from enginesmith.common.inputs.pretrained import (
    lacking_error,
    load_config,
    load_weights,
    loading,
    origin,
)
from enginesmith.models.imx.card import Card
from enginesmith.models.imx.preprocessing import Preprocessing
from enginesmith.models.imx.sources.subject import Subject


class Normalising(nn.Module):
    """Takes RGB in 0..1, as the sensor gives it."""

    def __init__(self, model: nn.Module, mean: Sequence[float], deviation: Sequence[float]) -> None:
        super().__init__()
        self.mean: Tensor = nn.Buffer(torch.tensor(mean).float().reshape(1, -1, 1, 1))
        self.gain: Tensor = nn.Buffer(1 / torch.tensor(deviation).float().reshape(1, -1, 1, 1))
        self.model = model

    def forward(self, images: Tensor) -> Tensor:
        result = self.model((images - self.mean) * self.gain)
        return result["logits"] if isinstance(result, dict) else result


def classifier_subject(source: str, size: tuple[int, int] | None) -> Subject:
    """A name with no owner, such as `resnet18.a1_in1k`, is one of timm's."""
    if "/" not in source and not Path(source).exists():
        source = f"timm/{source}"
    config = load_config(source)
    import transformers

    if type(config) not in transformers.MODEL_FOR_IMAGE_CLASSIFICATION_MAPPING:
        raise InputError(
            f"{source} is a model of the type {config.model_type!r}, which is no image classifier."
        )
    model, missing = load_weights(transformers.AutoModelForImageClassification, source, config)
    if missing:
        raise lacking_error(source, missing)
    with loading(source, "preprocessing"):
        if config.model_type == "timm_wrapper":
            model, (fit, mean, deviation) = model.timm_model, _as_timm(config.pretrained_cfg, size)
        else:
            processor = transformers.AutoImageProcessor.from_pretrained(source)
            fit, mean, deviation = _as_transformers(processor, size)
    labels = tuple(str(name) for _, name in sorted(config.id2label.items()))
    card = Card("classify", fit, labels, gives_logits=True)
    module = Normalising(model, mean, deviation).eval()
    return Subject(Path(source).absolute().name, module, card, origin(source, config))


def _as_timm(
    stated: dict[str, Any], size: tuple[int, int] | None
) -> tuple[Preprocessing, Any, Any]:
    height, width = size or stated["input_size"][1:]
    resample = Image.Resampling[stated.get("interpolation", "bicubic").upper()].value
    fit = Preprocessing("crop", height, width, stated.get("crop_pct") or 0.875, resample)
    return fit, stated["mean"], stated["std"]


def _as_transformers(
    processor: Any, size: tuple[int, int] | None
) -> tuple[Preprocessing, Any, Any]:
    stated, resample = processor.size, int(processor.resample)
    shorter, crop = stated.get("shortest_edge"), getattr(processor, "crop_size", None)
    if getattr(processor, "do_center_crop", False) and crop:
        own, share = (crop["height"], crop["width"]), crop["height"] / (shorter or stated["height"])
    elif shorter:
        own, share = (shorter, shorter), getattr(processor, "crop_pct", None) or 1.0
    else:
        own, share = (stated["height"], stated["width"]), None
    height, width = size or own
    fit = Preprocessing("crop" if share else "stretch", height, width, share or 1.0, resample)
    if not processor.do_normalize:
        return fit, [0.0], [1.0]
    return fit, processor.image_mean, processor.image_std
