"""Spells out the operations that PyTorch's exporters write only for the traced size."""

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
        if name == "chunk":
            result = _chunks(*args, **kwargs)
        elif (pool := _POOL.fullmatch(name)) and not kwargs.get("return_indices"):
            size = args[1] if len(args) > 1 else kwargs["output_size"]
            sizes = size if isinstance(size, Sequence) else [size] * int(pool[2])
            result = self._pooled(args[0], sizes, _mean if pool[1] == "avg" else _largest)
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


def _chunks(input: Tensor, chunks: int, dim: int = 0) -> tuple[Tensor, ...] | None:
    """As slices, in place of the exporter's sequence. Those that PyTorch lacks are empty."""
    if not isinstance(input.shape[dim], torch.SymInt):
        return None
    step = (input.shape[dim] + chunks - 1) // chunks
    return tuple(torch.ops.aten.slice(input, dim, i * step, (i + 1) * step) for i in range(chunks))
