"""What `load` and `check` need to know of SHARP."""

from collections.abc import Sequence
from typing import Any

from enginesmith.common.gates.metrics import Metric
from enginesmith.models.sharp.conventions import POSITIONS
from enginesmith.models.sharp.metrics import FP16_LIMITS, ONNX_LIMITS, QUANTIZED_LIMITS, metrics
from enginesmith.runtime.kinds import Kind, Settings, with_tensors
from enginesmith.runtime.model import Model
from enginesmith.runtime.verification.vectors import Strictness


def _predictor(model: Model) -> Any:
    from enginesmith.models.sharp.predict import Predictor

    return Predictor(model)


def _metrics(_settings: Settings, strictness: Strictness) -> Sequence[Metric]:
    limits = {"fp32": ONNX_LIMITS, "fp16": FP16_LIMITS, "quantized": QUANTIZED_LIMITS}[strictness]
    return metrics(limits, "onnx_" if strictness == "fp32" else "")


KIND = Kind("sharp", with_tensors("image", "disparity_factor", POSITIONS), _predictor, _metrics)
