"""Spells out the operations that PyTorch's exporters translate wrongly at zero or below it."""

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch
from onnxscript import opset18 as op
from torch import Tensor
from torch.overrides import TorchFunctionMode


def _atan2(y: Tensor, x: Tensor) -> Tensor:
    """The exporters give -π or NaN for a y of 0. A zero's sign is that of its reciprocal."""
    y, x = (side if side.is_floating_point() else side.float() for side in (y, x))
    is_below, is_left = (torch.where(side == 0, 1 / side, side) < 0 for side in (y, x))
    angle = torch.atan(torch.where(y == 0, torch.zeros_like(y), y / x))
    return torch.where(is_left, torch.where(is_below, angle - math.pi, angle + math.pi), angle)


def _floor_divide(a: Any, b: Any) -> Tensor:
    """TorchScript's rounds towards zero."""
    if torch.result_type(a, b).is_floating_point:
        return torch.floor(a / b)
    return torch.floor_divide(a - a % b, b)


def _floor_divide_sizes(a: Any, b: Any) -> Any:
    """So does the other exporter's, for sizes. ONNX's Mod has the divisor's sign."""
    return op.Div(op.Sub(a, op.Mod(a, b)), b)


def _negated(view: Any) -> Any:
    """The imaginary part of a conjugated view."""
    return op.Neg(view)


TRANSLATIONS = {operator.floordiv: _floor_divide_sizes, torch.ops.aten._neg_view.default: _negated}

_Forms = dict[str, Callable[..., Tensor]]  # By the function's name
_IN_BOTH: _Forms = {
    "atan2": _atan2,
    "arctan2": _atan2,
    "atan2_": lambda y, x: y.copy_(_atan2(y, x)),
    "angle": lambda z: _atan2(z.imag, z.real) if z.is_complex() else (z < 0) * math.pi,
}
_IN_TORCHSCRIPT: _Forms = _IN_BOTH | {
    **dict.fromkeys(("floor_divide", "__floordiv__"), _floor_divide),
    **dict.fromkeys(("floor_divide_", "__ifloordiv__"), lambda a, b: a.copy_(_floor_divide(a, b))),
    "__rfloordiv__": lambda b, a: _floor_divide(a, b),
}


class ExactOps(TorchFunctionMode):
    """Stands around a module while it is traced."""

    def __torch_function__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        forms, kwargs = _IN_TORCHSCRIPT if torch.jit.is_tracing() else _IN_BOTH, kwargs or {}
        if (form := forms.get(getattr(func, "__name__", ""))) and "out" not in kwargs:
            return form(*args, *(kwargs[key] for key in ("input", "other") if key in kwargs))
        return func(*args, **kwargs)
