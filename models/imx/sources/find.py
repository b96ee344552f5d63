"""Tells what kind of model `--model` names."""

from pathlib import Path

from enginesmith.common.base.errors import InputError
from enginesmith.models.imx.options import ImxOptions
from enginesmith.models.imx.sources.subject import Subject


def load_subject(options: ImxOptions) -> Subject:
    source = options.model
    if Path(source).suffix.lower() == ".pt":
        from enginesmith.models.imx.sources.yolo import yolo_subject

        subject = yolo_subject(Path(source), options.size, options.suppression)
    elif source.rpartition(":")[0].lower().endswith(".py") or source.lower().endswith(".py"):
        from enginesmith.models.imx.sources.own import own_subject

        subject = own_subject(source, options.size, options.normalisation)
    else:
        from enginesmith.models.imx.sources.classifier import classifier_subject

        subject = classifier_subject(source, options.size)
    if options.suppression and not subject.card.suppression:
        raise InputError(f"--conf, --iou and --max-det are for a detector, and {source} is none.")
    if options.normalisation and subject.samples is None:
        raise InputError(f"--mean and --std are for a recipe; {source} states its own.")
    return subject
