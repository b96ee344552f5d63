"""A mock `libcuda`, behind NVIDIA's real Python bindings. It tests our side only.

Its GPU's memory is the host's. As on a real one, work on a stream is put off until it is waited
for, a call needs a current context, and a CUDA graph replays the addresses that it recorded.
A function that is not written here does not exist.
"""

import collections
import ctypes
import inspect
import itertools
import threading
import traceback
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from enginesmith.runtime.gpu.dlpack import GpuTensor
from enginesmith.runtime.mocks.shared_library import load_library

_INVALID_VALUE, _NO_DEVICE, _INVALID_CONTEXT, _INVALID_HANDLE = 1, 100, 201, 400
_NOT_FOUND, _CAPTURE_UNSUPPORTED, _UNKNOWN = 500, 900, 999
_MAJOR, _MINOR, _MEMORY_TYPE = 75, 76, 2  # Attributes
_CONTEXT, _MEMORY = 7, 10**9
_WITH_NO_CONTEXT = ("cuInit", "cuDriver", "cuDevice", "cuCtx", "cuPointer")
Work = Callable[[], object]


def at(address: int, shape: Sequence[int], dtype: Any = np.float32) -> np.ndarray:
    size = GpuTensor(0, tuple(shape), np.dtype(dtype)).nbytes
    memory = memoryview((ctypes.c_char * size).from_address(address))
    return np.frombuffer(memory, dtype).reshape(shape)


def on_gpu(array: np.ndarray) -> GpuTensor:
    return GpuTensor(array.ctypes.data, array.shape, array.dtype, array)


def _int(address: int) -> ctypes.c_int:
    return ctypes.c_int.from_address(address)


def _word(address: int) -> ctypes.c_uint64:
    return ctypes.c_uint64.from_address(address)


class Driver:
    """A method whose name begins with `cu` is the driver's, and returns an error or None."""

    current: "Driver | None" = None  # With none, there is no GPU.

    def __init__(self, name: str, sm: int, version: int = 13000) -> None:
        self.name, self.sm, self.version = name, sm, version
        self.calls: collections.Counter[str] = collections.Counter()
        self.memory: dict[int, np.ndarray] = {}
        self.followed: list[int] = []  # The streams that one of ours was made to wait for
        self._streams: dict[int, list[Work]] = collections.defaultdict(list)
        self._captures: dict[int, list[Work]] = {}
        self._objects: dict[int, Any] = {}

    def enqueue(self, stream: int, work: Work) -> None:
        (self._captures if stream in self._captures else self._streams)[stream].append(work)

    def _make(self, result: int, content: Any) -> None:
        _word(result).value = handle = next(_HANDLES)
        self._objects[handle] = content

    def _destroy(self, handle: int) -> int | None:
        return _INVALID_HANDLE if self._objects.pop(handle, self) is self else None

    def _copy(self, target: int, source: Any, size: int, stream: int) -> None:
        self.enqueue(stream, lambda: ctypes.memmove(target, source, size))

    def _holds(self, address: int, size: int) -> bool:
        return address in self.memory and size <= len(self.memory[address])

    def cuInit(self, _flags: int) -> None: ...

    def cuDriverGetVersion(self, result: int) -> None:
        _int(result).value = self.version

    def cuDeviceGetCount(self, result: int) -> None:
        _int(result).value = 1

    def cuDeviceGet(self, result: int, _number: int) -> None:
        _int(result).value = 0

    def cuDeviceGetName(self, result: int, _size: int, _device: int) -> None:
        ctypes.memmove(result, self.name.encode() + b"\0", len(self.name) + 1)

    def cuDeviceGetAttribute(self, result: int, attribute: int, _device: int) -> None:
        _int(result).value = {_MAJOR: self.sm // 10, _MINOR: self.sm % 10}[attribute & 0xFFFF]

    def cuDevicePrimaryCtxRetain(self, result: int, _device: int) -> None:
        _word(result).value = _CONTEXT

    def cuCtxPushCurrent(self, _context: int) -> None:
        _THREAD.depth += 1

    def cuCtxPopCurrent(self, _result: int) -> None:
        _THREAD.depth -= 1

    def cuPointerGetAttributes(self, count: int, kinds: int, results: int, _address: int) -> None:
        for index in range(count & 0xFF):
            is_type = _int(kinds + 4 * index).value == _MEMORY_TYPE
            _int(_word(results + 8 * index).value).value = 2 if is_type else 0

    def cuMemAlloc(self, result: int, size: int) -> int | None:
        block = np.full(size, 0xFF, np.uint8)
        _word(result).value, self.memory[block.ctypes.data] = block.ctypes.data, block
        return None if size else _INVALID_VALUE

    def cuMemFree(self, address: int) -> int | None:
        return _INVALID_VALUE if self.memory.pop(address, None) is None else None

    def cuMemGetInfo(self, free: int, total: int) -> None:
        _word(total).value = _MEMORY
        _word(free).value = _MEMORY - sum(map(len, list(self.memory.values())))

    def cuMemcpyHtoDAsync(self, target: int, source: int, size: int, stream: int) -> int | None:
        if not self._holds(target, size):
            return _INVALID_VALUE
        self._copy(target, ctypes.string_at(source, size), size, stream)
        return None

    def cuMemcpyDtoHAsync(self, target: int, source: int, size: int, stream: int) -> None:
        self._copy(target, source, size, stream)

    cuMemcpyDtoDAsync = cuMemcpyDtoHAsync

    def cuStreamCreate(self, result: int, _flags: int) -> None:
        self._make(result, None)

    def cuStreamSynchronize(self, stream: int) -> int | None:
        if stream in self._captures:
            return _CAPTURE_UNSUPPORTED
        while self._streams[stream]:
            self._streams[stream].pop(0)()
        return None

    def cuEventCreate(self, result: int, _flags: int) -> None:
        self._make(result, None)

    def cuEventRecord(self, event: int, stream: int) -> None:
        self._objects[event] = stream

    def cuStreamWaitEvent(self, stream: int, event: int, _flags: int) -> None:
        self.followed.append(other := self._objects[event])
        self.enqueue(stream, lambda: self.cuStreamSynchronize(other))

    def cuStreamBeginCapture(self, stream: int, _mode: int) -> None:
        self._captures[stream] = []

    def cuStreamEndCapture(self, stream: int, result: int) -> None:
        self._make(result, self._captures.pop(stream))

    def cuGraphInstantiateWithFlags(self, result: int, graph: int, _flags: int) -> None:
        self._make(result, self._objects[graph])

    def cuGraphLaunch(self, graph: int, stream: int) -> None:
        self._streams[stream] += self._objects[graph]

    cuStreamDestroy = cuEventDestroy = cuGraphDestroy = cuGraphExecDestroy = _destroy


class _Thread(threading.local):
    depth = 0  # Of its stack of contexts


def _function(name: str) -> Any:
    def call(*arguments: int) -> int:
        if (driver := Driver.current) is None:
            return _NO_DEVICE
        if not _THREAD.depth and not name.startswith(_WITH_NO_CONTEXT):
            return _INVALID_CONTEXT
        driver.calls[name] += 1
        try:
            return getattr(driver, name)(*arguments) or 0
        except Exception:  # It cannot pass through C.
            traceback.print_exc()
            return _UNKNOWN

    count = len(inspect.signature(getattr(Driver, name)).parameters) - 1
    return ctypes.CFUNCTYPE(ctypes.c_int, *[ctypes.c_uint64] * count)(call)


def _address(function: Any) -> int:
    return ctypes.cast(function, ctypes.c_void_p).value or 0


@ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_char_p, ctypes.c_uint64)  # The rest is not read.
def _look_up(name: bytes, result: int) -> int:
    _word(result).value = address = _address(_FUNCTIONS.get(name.decode()))
    return 0 if address else _NOT_FOUND


_THREAD, _HANDLES = _Thread(), itertools.count(100)
_FUNCTIONS = {name: _function(name) for name in vars(Driver) if name[:2] == "cu" and name[2] < "a"}
load_library("libcuda.so.1", {"cuGetProcAddress_v2": _address(_look_up)})
