"""Spells out the operations that PyTorch's exporters write only for the traced size."""

import itertools
import math
import re
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

_POOL = re.compile(r"adaptive_(avg|max)_pool(\d)d")


class DynamicOps(TorchFunctionMode):
    """Stands around a module while it is traced."""

    def __init__(self, has_dynamic_sides: bool) -> None:
        """TorchScript does not say which sizes vary, so it is told whether any but the batch do."""
        super().__init__()
        self._has_dynamic_sides = has_dynamic_sides

    def __torch_function__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        name, kwargs = getattr(func, "__name__", ""), kwargs or {}
        result: Any = None
        if name in ("chunk", "split", "tensor_split"):
            x, how, *_ = *args, *(value for key, value in kwargs.items() if key != "dim")
            result = _pieces(name, x, how, args[2] if len(args) > 2 else kwargs.get("dim", 0))
        elif name == "linspace":
            result = _evenly_spaced(*args, **kwargs)
        elif name == "interpolate" and kwargs.get("mode") == "area":
            if sizes := _area_sizes(args[0], kwargs["size"], kwargs["scale_factor"]):
                result = self._pooled(args[0], sizes, _mean)
        elif (pool := _POOL.fullmatch(name)) and not kwargs.get("return_indices"):
            size = args[1] if len(args) > 1 else kwargs["output_size"]
            reduce = _mean if pool[1] == "avg" else _largest
            result = self._pooled(args[0], _each(size, int(pool[2])), reduce)
        return func(*args, **kwargs) if result is None else result

    def _pooled(
        self, x: Tensor, sizes: Sequence[Any], reduce: Callable[[Tensor, Any], Tensor]
    ) -> Tensor | None:
        axes = {axis: n for axis, n in enumerate(sizes, x.dim() - len(sizes)) if n is not None}
        if all(isinstance(n, int) and n == 1 for n in sizes):
            return None if reduce is _mean else x.amax(list(axes), keepdim=True)
        sides: list[Any] = [*axes.values(), *(x.shape[axis] for axis in axes)]
        varies = any(isinstance(side, torch.SymInt) for side in sides)
        if torch.jit.is_tracing():
            varies = self._has_dynamic_sides
        if not varies and not any(x.shape[axis] % n for axis, n in axes.items()):
            return None  # An ordinary pooling
        for axis, n in reversed(axes.items()):
            x = reduce(x.transpose(axis, -1), n).transpose(axis, -1)
        return x


def _each(value: Any, count: int) -> Sequence[Any]:
    return value if isinstance(value, Sequence) else [value] * count


def _area_sizes(x: Tensor, size: Any, scale: Any) -> Sequence[Any]:
    """Such a resize is an adaptive pooling. TorchScript would freeze a size that is scaled."""
    if size is not None:
        return _each(size, x.dim() - 2)
    scaled = zip(x.shape[2:], _each(scale, x.dim() - 2), strict=True)
    return [] if torch.jit.is_tracing() else [math.floor(side * by) for side, by in scaled]


def _evenly_spaced(start: Any, end: Any, steps: Any, **named: Any) -> Tensor | None:
    """`linspace` takes its count as a plain number, which fixes the axis that it came from."""
    if type(steps) is not torch.SymInt or named.get("dtype") not in (None, torch.float32):
        return None
    places = torch.arange(steps, dtype=torch.float32)
    return start + (end - start) * (places / places[-1:].clamp(min=1))


def _windows(side: Any, count: Any) -> tuple[Tensor, Tensor]:
    """The first place of each window, and the one after its last. Both are (count,)."""
    index = torch.arange(count)
    starts = torch.div(index * side, count, rounding_mode="trunc")
    return starts, torch.div((index + 1) * side + count - 1, count, rounding_mode="trunc")


def _mean(x: Tensor, count: Any) -> Tensor:
    starts, ends = _windows(x.shape[-1], count)
    places = torch.arange(x.shape[-1])[:, None]
    return x @ (((places >= starts) & (places < ends)).to(x.dtype) / (ends - starts).to(x.dtype))


def _largest(x: Tensor, count: Any) -> Tensor:
    """A window that is shorter than the longest repeats its last value."""
    starts, ends = _windows(x.shape[-1], count)
    places = starts[:, None] + torch.arange(x.shape[-1] // count + 2)
    return x[..., torch.minimum(places, ends[:, None] - 1)].amax(-1)


def _pieces(name: str, x: Tensor, how: Any, dim: int) -> tuple[Tensor, ...] | None:
    """As slices, in place of the exporter's sequence. Those that PyTorch lacks are empty."""
    side: Any = x.shape[dim]
    if type(side) is not torch.SymInt:
        return None
    if name == "chunk":
        ends = [index * ((side + how - 1) // how) for index in range(how + 1)]
    elif name == "tensor_split" and isinstance(how, int):
        ends = [i * (side // how) + torch.sym_min(i, side % how) for i in range(how + 1)]
    elif name == "split" and isinstance(how, torch.SymInt) and how.node.has_hint():
        traced: Any = side.node.hint, how.node.hint
        ends = [index * how for index in range(math.ceil(traced[0] / traced[1]) + 1)]
    else:
        return None
    return tuple(torch.ops.aten.slice(x, dim, *piece) for piece in itertools.pairwise(ends))
