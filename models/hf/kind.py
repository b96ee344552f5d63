"""What `load` and `check` need to know of a Hugging Face model."""

import functools
from collections.abc import Sequence
from typing import Any

from enginesmith.common.evaluation.accuracy import Accuracy, Data
from enginesmith.common.gates.metrics import Metric, seen_through
from enginesmith.models.hf.frames import in_models_terms
from enginesmith.runtime.kinds import ChainRun, Kind, Settings
from enginesmith.runtime.model import Model
from enginesmith.runtime.verification.vectors import Strictness


def _predictor(model: Model) -> Any:
    from enginesmith.models.hf.inference.predict import Predictor

    return Predictor(model)


def _metrics(settings: Settings, strictness: Strictness) -> Sequence[Metric]:
    from enginesmith.models.hf.generation import metrics
    from enginesmith.models.hf.generation.tensors import Names
    from enginesmith.models.hf.metrics import TaskMetrics

    if settings.get("generates") == "encoder":
        return metrics.of_encoder(metrics.STRICTNESS[strictness])
    if "generates" in settings:
        names = Names.of(has_encoder=bool(settings["generates"]))
        return metrics.of_decoder(metrics.STRICTNESS[strictness], names)
    own = TaskMetrics.from_settings(settings)
    found = {"fp32": own.for_onnx, "fp16": own.for_fp16}.get(strictness, own.for_8_bits)()
    if "frames" in settings:
        return seen_through(functools.partial(in_models_terms, **settings["frames"]), found)
    return found


def _accuracy(model: Model, data: Data) -> Accuracy:
    from enginesmith.models.hf.inference.accuracy import hf_accuracy

    return hf_accuracy(model, data)


def _chain(settings: Settings, strictness: Strictness) -> tuple[ChainRun, Sequence[Metric]]:
    from enginesmith.models.hf.generation.chain import from_settings

    return from_settings(settings, strictness)


KIND = Kind(
    "hf",
    lambda model: bool(model.beside("_task.json")),
    _predictor,
    _metrics,
    _chain,
    accuracy=_accuracy,
)
