"""What `load`, `check` and `eval` need to know of a Hugging Face model."""

import functools
from collections.abc import Sequence
from typing import Any

from enginesmith.common.evaluation.accuracy import Accuracy, Data
from enginesmith.common.gates.metrics import Metric, seen_through
from enginesmith.models.hf.frames import in_models_terms
from enginesmith.models.hf.manifest import INDEX
from enginesmith.runtime.kinds import ChainRun, Kind, Settings
from enginesmith.runtime.model import Model
from enginesmith.runtime.verification.vectors import Strictness


def _has_manifest(model: Model) -> bool:
    return bool(model.beside(INDEX))


def _predictor(model: Model) -> Any:
    from enginesmith.models.hf.inference.predict import Predictor

    return Predictor(model)


def _metrics(settings: Settings, strictness: Strictness) -> Sequence[Metric]:
    from enginesmith.models.hf.generation.metrics import of_graph
    from enginesmith.models.hf.metrics import TaskMetrics

    if "generates" in settings:
        return of_graph(settings["generates"], strictness)
    found = TaskMetrics.from_settings(settings).metrics(strictness)
    if "frames" in settings:
        return seen_through(functools.partial(in_models_terms, **settings["frames"]), found)
    return found


def _chain(settings: Settings, strictness: Strictness) -> tuple[ChainRun, Sequence[Metric]]:
    from enginesmith.models.hf.generation.chain import from_settings

    return from_settings(settings, strictness)


def _accuracy(model: Model, data: Data) -> Accuracy:
    from enginesmith.models.hf.inference.accuracy import hf_accuracy

    return hf_accuracy(model, data)


KIND = Kind("hf", _has_manifest, _predictor, _metrics, _chain, accuracy=_accuracy)
