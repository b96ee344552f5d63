"""Tensors in a GPU's memory, taken from and given to other libraries by DLPack."""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from enginesmith.common.base.errors import InputError

_CUDA, _MANAGED = 2, 13  # DLDeviceType
_DEFAULT_STREAM, _NO_STREAM = 1, -1  # As DLPack spells them


@dataclass(frozen=True, eq=False)
class GpuTensor:
    """A contiguous tensor on the first GPU. `torch.from_dlpack` and its like take it uncopied."""

    address: int
    shape: tuple[int, ...]
    dtype: np.dtype
    owner: object = field(default=None, repr=False)  # Keeps the memory
    readers: set[int] = field(default_factory=set, repr=False)  # The streams that have taken it

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def __dlpack_device__(self) -> tuple[int, int]:
        return _CUDA, 0

    def __dlpack__(self, *, stream: int | None = None, **others: Any) -> Any:
        """The values are ready, so no stream has to wait."""
        from cuda.core import Buffer
        from cuda.core.utils import StridedMemoryView

        if stream != _NO_STREAM:
            self.readers.add(stream or _DEFAULT_STREAM)
        buffer = Buffer.from_handle(self.address, max(self.nbytes, 1), owner=self)
        view = StridedMemoryView.from_buffer(buffer, self.shape, dtype=self.dtype)
        return view.__dlpack__(stream=_NO_STREAM, **others)


class _OnHost:
    """NumPy's own DLPack has no bfloat16."""

    def __init__(self, view: Any) -> None:
        self.view, data = view, (view.ptr, False)
        kind = f"V{view.dtype.itemsize}"
        self.__array_interface__ = {
            "version": 3,
            "shape": view.shape,
            "typestr": kind,
            "data": data,
        }


def taken(name: str, value: Any, stream: int | None) -> np.ndarray | GpuTensor:
    """The input `name`, uncopied. Whatever still writes it on a GPU is made to precede `stream`."""
    if isinstance(value, np.generic | np.ndarray):
        return np.asarray(value)
    if not hasattr(value, "__dlpack_device__"):
        raise InputError(
            f"The input {name!r} is a {type(value).__name__}. Give a NumPy array, or a tensor "
            "that supports DLPack."
        )
    if getattr(value, "is_meta", False):
        raise InputError(f"The input {name!r} is on the meta device, and has no values.")
    if hasattr(value, "resolve_neg"):  # DLPack drops the sign that a PyTorch view has yet to apply.
        value = value.resolve_conj().resolve_neg()
    kind, number = value.__dlpack_device__()
    is_on_gpu = kind in (_CUDA, _MANAGED)
    if is_on_gpu and (stream is None or number):
        where = "takes its inputs from the host" if stream is None else "is on GPU 0"
        raise InputError(f"The input {name!r} is on GPU {number}, and the model {where}.")
    if isinstance(value, GpuTensor):
        return value  # A call has read its inputs by the time that it returns.
    try:
        if not is_on_gpu and "bfloat16" not in str(getattr(value, "dtype", "")):
            return np.from_dlpack(value)
        from cuda.core.utils import StridedMemoryView

        view = StridedMemoryView.from_dlpack(value, stream if is_on_gpu else _NO_STREAM)
        shape, dtype = tuple(view.shape), view.dtype
    except (BufferError, NotImplementedError, RuntimeError, TypeError) as error:
        raise InputError(f"The input {name!r} cannot be taken by DLPack: {error}") from error
    steps = (math.prod(shape[axis + 1 :]) for axis in range(len(shape)))
    given = zip(shape, view.strides or (), steps, strict=False)
    if all(shape) and any(side > 1 and stride != step for side, stride, step in given):
        raise InputError(f"The input {name!r} is not contiguous. Call .contiguous() on it.")
    if is_on_gpu:
        return GpuTensor(view.ptr, shape, dtype, view)
    return np.asarray(_OnHost(view)).view(dtype)
