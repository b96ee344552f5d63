"""SHARP as a recipe."""

from collections.abc import Sequence
from pathlib import Path

from enginesmith.common.base.arrays import Sample
from enginesmith.common.base.digests import origin_of
from enginesmith.common.export.recipe import Recipe
from enginesmith.models.pipeline.built_in import judged_as
from enginesmith.models.sharp.checkpoint import load_sharp
from enginesmith.models.sharp.conventions import OUTPUTS
from enginesmith.models.sharp.kind import KIND
from enginesmith.models.sharp.photo import Photo, bundled
from enginesmith.models.sharp.preview import compared

OPSET = 17
_PHOTOS = ("astronaut", "coffee")
# Nearly all of the published model's work is in wide layers. A thin one has much of it in the few
# convolutions next to the outputs, which are the ones that may have to stay FP32.
_WIDE, _MIN_FP16_SHARE = 256, 0.95


def sharp_recipe(
    checkpoint: Path,
    config: Path | None = None,
    photos: Sequence[Photo] = (),
    notes: Sequence[str] = (),
) -> Recipe:
    """With no photos, two bundled ones: one to plan with, and one that is held out."""
    model, settings = load_sharp(checkpoint, config)
    origin = origin_of(checkpoint)
    wide = model.encoder.patch_encoder.embed.out_channels >= _WIDE
    return Recipe(
        name="sharp",
        module=model,
        samples=[Sample(photo.name, photo.inputs()) for photo in photos or map(bundled, _PHOTOS)],
        outputs=OUTPUTS,
        **judged_as(KIND, {}),
        min_fp16_share=_MIN_FP16_SHARE if wide else None,
        opset=OPSET,
        origin=origin,
        notes=notes,
        pictures=compared,
        identity=f"{origin}; {settings!r}",
        disposable=True,
    )
