"""What the built-in models share, at an export and in `predict`."""

from typing import Any

from enginesmith.common.base.arrays import Arrays, has_nan
from enginesmith.common.base.errors import InputError, StageError
from enginesmith.common.export.recipe import BuiltIn
from enginesmith.models.pipeline.artifact import size_range
from enginesmith.runtime.kinds import Kind, Settings
from enginesmith.runtime.model import Model


def judged_as(kind: Kind, settings: Settings) -> dict[str, Any]:
    """A recipe's fields, so that an export has the very metrics that `check` makes again."""
    return {
        "kind": BuiltIn(kind.name, settings),
        "onnx_metrics": kind.metrics(settings, "fp32"),
        "fp16_metrics": kind.metrics(settings, "fp16"),
        "quantized_metrics": kind.metrics(settings, "quantized"),
    }


def run_one(model: Model, inputs: Arrays) -> Arrays:
    """A batch of one, repeated as often as the graph needs. Inputs that it lacks are left out."""
    if missing := model.inputs.keys() - inputs.keys():
        raise InputError(f"No processor makes the graph's input {min(missing)!r}.")
    fed = {name: inputs[name].repeat(size_range(model, name, 0)[0], 0) for name in model.inputs}
    outputs = model.with_own_floats(fed)
    if lost := [name for name, array in outputs.items() if has_nan(array)]:
        raise StageError(f"The output {lost[0]!r} holds NaN. Try `enginesmith check` on the file.")
    return outputs
