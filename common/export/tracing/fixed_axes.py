"""Refuses an axis that was to be dynamic, and that tracing has fixed at one size."""

import re
import traceback
from collections.abc import Mapping, Sequence

import onnx_ir as ir

from enginesmith.common.base.errors import StageError
from enginesmith.common.export.recipe import Axis
from enginesmith.common.export.tracing.branches import Branch

_FIXED = re.compile(r"static shape of (\d+) for dimension inputs\[(\d+)\]\.shape\[(\d+)\]")


def refuse_if_fixed(
    error: Exception, axes: Mapping[str, Mapping[int, str]], branches: Sequence[Branch]
) -> None:
    """If that is why the exporter stopped. It knows the axis only by its place in `axes`."""
    if found := _FIXED.search("".join(traceback.format_exception(error))):
        size, place, index = map(int, found.groups())
        name, axis = list(axes)[place], list(axes.values())[place][index]
        fixing = (b for b in branches if b.condition.is_Equality and axis in dict(b.axes).values())
        where = next((f" ({branch.where})" for branch in fixing if branch.where), "")
        advice = "" if where else " The torchscript exporter may keep it dynamic."
        raise StageError(_refusal(axis, name, f"{size}{where}") + advice) from error


def require_dynamic(model: ir.Model, axes: Mapping[str, Mapping[int, Axis]]) -> None:
    for value in model.graph.inputs:
        for index, axis in axes.get(str(value.name), {}).items():
            if value.shape is not None and value.shape.is_static(index):
                raise StageError(_refusal(axis.name, str(value.name), str(value.shape[index])))


def _refusal(axis: str, name: str, size: str) -> str:
    return (
        f"The axis {axis!r} of {name!r} was to be dynamic, but the model's code fixes it at "
        f"{size}. Export it with that axis static."
    )
