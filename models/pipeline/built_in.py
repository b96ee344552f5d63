"""Gives a built-in model's recipe the metrics of its kind."""

from typing import Any

from enginesmith.common.export.recipe import BuiltIn
from enginesmith.runtime.kinds import Kind, Settings


def judged_as(kind: Kind, settings: Settings) -> dict[str, Any]:
    """A recipe's fields, so that an export has the very metrics that `check` makes again."""
    return {
        "kind": BuiltIn(kind.name, settings),
        "onnx_metrics": kind.metrics(settings, "fp32"),
        "fp16_metrics": kind.metrics(settings, "fp16"),
        "quantized_metrics": kind.metrics(settings, "quantized"),
    }
