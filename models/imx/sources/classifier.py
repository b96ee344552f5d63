"""A timm or transformers image classifier, by its name on the hub or from a folder."""

from pathlib import Path
from typing import Any

from PIL import Image
from torch import Tensor

from enginesmith.common.base.errors import InputError
from enginesmith.common.inputs import pretrained
from enginesmith.models.imx.card import Card, Framing
from enginesmith.models.imx.sources.subject import Normalising, Subject


class _Classifier(Normalising):
    def forward(self, images: Tensor) -> Tensor:
        result = super().forward(images)
        return result["logits"] if isinstance(result, dict) else result


def classifier_subject(source: str, size: tuple[int, int] | None) -> Subject:
    """A name with no owner, such as `resnet18.a1_in1k`, is one of timm's."""
    if "/" not in source and not Path(source).exists():
        source = f"timm/{source}"
    config = pretrained.load_config(source)
    import transformers

    if type(config) not in transformers.MODEL_FOR_IMAGE_CLASSIFICATION_MAPPING:
        raise InputError(
            f"{source} is a model of the type {config.model_type!r}, which is no image classifier."
        )
    auto_class = transformers.AutoModelForImageClassification
    model, missing = pretrained.load_weights(auto_class, source, config)
    if missing:
        raise pretrained.lacking_error(source, missing)
    with pretrained.loading(source, "preprocessing"):
        if config.model_type == "timm_wrapper":
            model, (fit, mean, deviation) = model.timm_model, _as_timm(config.pretrained_cfg, size)
        else:
            processor = transformers.AutoImageProcessor.from_pretrained(source)
            fit, mean, deviation = _as_transformers(processor, size)
    labels = tuple(str(name) for _, name in sorted(config.id2label.items()))
    card = Card("classify", fit, labels, gives_logits=True)
    module = _Classifier(model, mean, deviation).eval()
    return Subject(Path(source).absolute().name, module, card, pretrained.origin(source, config))


def _as_timm(stated: dict[str, Any], size: tuple[int, int] | None) -> tuple[Framing, Any, Any]:
    height, width = size or stated["input_size"][1:]
    resample = Image.Resampling[stated.get("interpolation", "bicubic").upper()].value
    fit = Framing("crop", height, width, resample=resample)
    return fit, stated["mean"], stated["std"]


def _as_transformers(processor: Any, size: tuple[int, int] | None) -> tuple[Framing, Any, Any]:
    stated, resample = processor.size, int(processor.resample)
    shorter, crop = stated.get("shortest_edge"), getattr(processor, "crop_size", None) or {}
    is_cropped = getattr(processor, "do_center_crop", False) and crop
    if is_cropped:
        own = crop["height"], crop["width"]
    else:
        own = (shorter, shorter) if shorter else (stated["height"], stated["width"])
    height, width = size or own
    fit = Framing("crop" if is_cropped or shorter else "stretch", height, width, 1.0, resample)
    if not processor.do_normalize:
        return fit, [0.0], [1.0]
    return fit, processor.image_mean, processor.image_std
