"""What `load`, `check` and `eval` need to know of a Hugging Face model."""

import functools
from collections.abc import Sequence

from enginesmith.common.gates.metrics import Metric, seen_through
from enginesmith.models.hf.frames import in_models_terms
from enginesmith.models.hf.generation import chain, metrics
from enginesmith.models.hf.inference.accuracy import hf_accuracy
from enginesmith.models.hf.inference.predict import Predictor
from enginesmith.models.hf.manifest import INDEX
from enginesmith.models.hf.metrics import TaskMetrics
from enginesmith.runtime.kinds import Kind, Settings
from enginesmith.runtime.model import Model
from enginesmith.runtime.verification.vectors import Strictness


def _has_manifest(model: Model) -> bool:
    return bool(model.beside(INDEX))


def _metrics(settings: Settings, strictness: Strictness) -> Sequence[Metric]:
    if "generates" in settings:
        return metrics.of_graph(settings["generates"], strictness)
    found = TaskMetrics.from_settings(settings).metrics(strictness)
    if "frames" in settings:
        return seen_through(functools.partial(in_models_terms, **settings["frames"]), found)
    return found


KIND = Kind("hf", _has_manifest, Predictor, _metrics, chain.from_settings, accuracy=hf_accuracy)
