"""What `load` and `check` need to know of a stereo model."""

from collections.abc import Sequence
from typing import Any

from enginesmith.common.gates.metrics import Metric
from enginesmith.models.stereo import metrics
from enginesmith.models.stereo.conventions import INPUTS, OUTPUT
from enginesmith.runtime.kinds import Kind, Settings, with_tensors
from enginesmith.runtime.model import Model
from enginesmith.runtime.vectors import Strictness


def _predictor(model: Model) -> Any:
    from enginesmith.models.stereo.predict import Predictor

    return Predictor(model)


def _metrics(_settings: Settings, strictness: Strictness) -> Sequence[Metric]:
    quantized = [*metrics.QUANTIZED_METRICS, metrics.ADDED_ERROR]
    return {"fp32": metrics.ONNX_METRICS, "fp16": metrics.FP16_METRICS}.get(strictness, quantized)


KIND = Kind("stereo", with_tensors(*INPUTS, OUTPUT), _predictor, _metrics)
