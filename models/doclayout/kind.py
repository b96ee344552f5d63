"""What `load` and `check` need to know of the document layout model."""

from collections.abc import Sequence
from typing import Any

from enginesmith.common.gates.metrics import Metric
from enginesmith.models.doclayout.conventions import INPUT, ORDER
from enginesmith.runtime.kinds import Kind, Settings, with_tensors
from enginesmith.runtime.model import Model
from enginesmith.runtime.verification.vectors import Strictness


def _predictor(model: Model) -> Any:
    from enginesmith.models.doclayout.predict import Predictor

    return Predictor(model)


def _metrics(settings: Settings, strictness: Strictness) -> Sequence[Metric]:
    from enginesmith.models.doclayout.metrics import layout_metrics

    return layout_metrics(strictness, settings["masks"], settings["at_least"])


KIND = Kind("doclayout", with_tensors(INPUT, ORDER), _predictor, _metrics)
