"""Modules from quantisation-aware training, which become Q/DQ nodes with their trained scales."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx_ir as ir
import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from enginesmith.common.base.arrays import Arrays, Runner
from enginesmith.common.base.errors import InputError
from enginesmith.common.runners.interpreter import Interpreter
from enginesmith.common.runners.kernels import Kernel

_TIE = 1e-3  # Of a step. FP32's own noise, on a sum of 128 steps, is about a tenth of that.


def is_fake_quantiser(module: nn.Module) -> bool:
    return all(hasattr(module, name) for name in ("fake_quant_enabled", "scale", "zero_point"))


class Quantiser(nn.Module):
    """A `FakeQuantize` without its observer, and without the branches that no exporter takes."""

    def __init__(self, trained: Any) -> None:
        super().__init__()
        self._is_on, self._axis = bool(trained.fake_quant_enabled), getattr(trained, "ch_axis", -1)
        zero = trained.zero_point.detach().round().int()
        ends = trained.quant_min, trained.quant_max
        if (zero == 128).all() and ends[0] >= 0:  # Symmetric, which TensorRT takes only as signed
            zero, ends = zero - 128, (ends[0] - 128, ends[1] - 128)
        self._ends, self._type_ends = ends, (-128, 127) if ends[0] < 0 else (0, 255)
        if self._is_on and not self._type_ends[0] <= ends[0] < ends[1] <= self._type_ends[1]:
            raise InputError(
                f"A fake quantiser goes from {ends[0]} to {ends[1]}, and Q/DQ nodes have 8 bits."
            )
        self.scale, self.zero = nn.Buffer(trained.scale.detach().float()), nn.Buffer(zero)
        self._only = (float(self.scale), int(zero)) if zero.numel() == 1 else None

    def forward(self, x: Tensor) -> Tensor:
        if not self._is_on:
            return x
        if self._ends != self._type_ends:
            shape = [-1 if axis == self._axis else 1 for axis in range(x.dim())]
            low, high = (((end - self.zero) * self.scale).view(shape) for end in self._ends)
            x = x.clamp(low, high)
        if self._only:
            return torch.fake_quantize_per_tensor_affine(x, *self._only, *self._type_ends)
        grid = self.scale, self.zero, self._axis
        return torch.fake_quantize_per_channel_affine(x, *grid, *self._type_ends)


def breaking_ties_as(graph: Interpreter, module: Runner) -> Runner:
    """The module, which rounds as the graph does wherever both ways are right.

    FP32's last bit decides a value halfway between two steps, and one whole step then spreads
    through the later layers. No export could be told from a wrong one that way.
    """

    def run(inputs: Arrays) -> Arrays:
        rounded: list[np.ndarray] = []

        def keep(node: ir.Node, arguments: list[Any], compute: Kernel) -> list[Any]:
            results = compute(arguments)
            rounded.extend(results if node.op_type == "DequantizeLinear" else ())
            return results

        try:
            graph(inputs, keep)
        except InputError:  # The gate meets that too, and reports it.
            rounded.clear()
        with _Ties(rounded):
            return module(inputs)

    return run


class _Ties(TorchFunctionMode):
    def __init__(self, rounded: Sequence[np.ndarray]) -> None:
        super().__init__()
        self._rounded = [torch.tensor(array) for array in rounded]

    def __torch_function__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        own = func(*args, **(kwargs or {}))
        if not getattr(func, "__name__", "").startswith("fake_quantize_per") or len(args) < 4:
            return own
        x, step = args[0], torch.as_tensor(args[1])
        if step.numel() > 1:
            step = step.view([-1 if axis == args[3] else 1 for axis in range(x.dim())])
        alike = (tensor for tensor in self._rounded if tensor.shape == own.shape)
        theirs = min(alike, key=lambda tensor: float((tensor - own).abs().sum()), default=own)
        is_next = ((theirs - own).abs() - step).abs() <= _TIE * step
        return torch.where(is_next & ((x - (own + theirs) / 2).abs() <= _TIE * step), theirs, own)
