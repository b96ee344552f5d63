"""Tensors in a GPU's memory, taken from and given to other libraries by DLPack."""

import ctypes
import math
from dataclasses import dataclass, field
from typing import Any

import ml_dtypes
import numpy as np

from enginesmith.common.base.errors import InputError

CUDA = 2  # DLDeviceType
_MANAGED = 13
_KINDS = {0: "int", 1: "uint", 2: "float", 4: "bfloat"}  # DLDataTypeCode
_BFLOAT, _BOOL = 4, 6


class _Tensor(ctypes.Structure):
    """DLTensor, with which a capsule named `dltensor` begins."""

    _fields_ = (
        ("data", ctypes.c_void_p),
        *((name, ctypes.c_int32) for name in ("device_type", "device_id", "ndim")),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        *((name, ctypes.POINTER(ctypes.c_int64)) for name in ("shape", "strides")),
        ("byte_offset", ctypes.c_uint64),
    )


_content = ctypes.PYFUNCTYPE(ctypes.POINTER(_Tensor), ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


@dataclass(frozen=True, eq=False)
class GpuTensor:
    """A contiguous tensor on the first GPU. `torch.from_dlpack` and its like take it uncopied."""

    address: int
    shape: tuple[int, ...]
    dtype: np.dtype
    owner: object = field(default=None, repr=False)  # Keeps the memory

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * self.dtype.itemsize

    def __dlpack_device__(self) -> tuple[int, int]:
        return CUDA, 0

    def __dlpack__(self, *, copy: bool | None = None, **_others: object) -> Any:
        """The values are ready, so no stream has to wait."""
        if copy:
            raise BufferError("Take the tensor as it is, and copy it afterwards.")
        # NumPy makes the capsule, of an array that is never read, and so keeps `self` for as long
        # as the taker needs it.
        capsule = np.asarray(_Unread(self)).__dlpack__()
        tensor = _content(capsule, b"dltensor").contents
        tensor.device_type, tensor.device_id = self.__dlpack_device__()
        tensor.code = _BFLOAT if self.dtype == ml_dtypes.bfloat16 else tensor.code
        return capsule


class _Unread:
    def __init__(self, tensor: GpuTensor) -> None:
        kind = "<u2" if tensor.dtype == ml_dtypes.bfloat16 else tensor.dtype.str
        self.tensor, data = tensor, (tensor.address, False)
        self.__array_interface__ = {
            "version": 3,
            "shape": tensor.shape,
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
    kind, number = value.__dlpack_device__()
    is_on_gpu = kind in (CUDA, _MANAGED)
    if is_on_gpu and (stream is None or number):
        where = "takes its inputs from the host" if stream is None else "is on GPU 0"
        raise InputError(f"The input {name!r} is on GPU {number}, and the model {where}.")
    try:
        capsule = value.__dlpack__(stream=stream) if is_on_gpu else value.__dlpack__()
        tensor = _content(capsule, b"dltensor").contents
        dtype = np.dtype(bool if tensor.code == _BOOL else f"{_KINDS[tensor.code]}{tensor.bits}")
        if not is_on_gpu and tensor.code != _BFLOAT:
            return np.from_dlpack(value)
    except (BufferError, KeyError, RuntimeError, TypeError) as error:
        raise InputError(f"The input {name!r} cannot be taken by DLPack: {error}") from error
    shape = tuple(tensor.shape[: tensor.ndim])
    for axis in range(len(shape)) if tensor.strides and all(shape) else ():
        if shape[axis] > 1 and tensor.strides[axis] != math.prod(shape[axis + 1 :]):
            raise InputError(f"The input {name!r} is not contiguous. Call .contiguous() on it.")
    found = GpuTensor((tensor.data or 0) + tensor.byte_offset, shape, dtype, capsule)
    return found if is_on_gpu else np.asarray(_Unread(found)).view(dtype)
