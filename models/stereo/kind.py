"""What `load` and `check` need to know of a stereo model."""

from collections.abc import Sequence
from typing import Any

from enginesmith.common.evaluation.accuracy import Accuracy, Data
from enginesmith.common.gates.metrics import Metric
from enginesmith.models.stereo import metrics
from enginesmith.models.stereo.conventions import INPUTS, OUTPUT
from enginesmith.runtime.kinds import Kind, Settings, with_tensors
from enginesmith.runtime.model import Model
from enginesmith.runtime.verification.vectors import Strictness


def _predictor(model: Model) -> Any:
    from enginesmith.models.stereo.inference.predict import Predictor

    return Predictor(model)


def _metrics(settings: Settings, strictness: Strictness) -> Sequence[Metric]:
    quantized = [*metrics.QUANTIZED_METRICS, metrics.ADDED_ERROR]
    found = {"fp32": metrics.ONNX_METRICS, "fp16": metrics.FP16_METRICS}.get(strictness, quantized)
    return metrics.at_scale(settings.get("scale", 1), found)


def _accuracy(model: Model, data: Data) -> Accuracy:
    from enginesmith.models.stereo.inference.evaluation import stereo_accuracy

    return stereo_accuracy(model, data.path)


KIND = Kind("stereo", with_tensors(*INPUTS, OUTPUT), _predictor, _metrics, accuracy=_accuracy)
