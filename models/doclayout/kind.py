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
    from enginesmith.models.doclayout import metrics

    floats = {"fp32": metrics.onnx_metrics, "fp16": metrics.fp16_metrics}
    return floats.get(strictness, metrics.quantized_metrics)(
        settings["masks"], settings["at_least"]
    )


KIND = Kind("doclayout", with_tensors(INPUT, ORDER), _predictor, _metrics)
