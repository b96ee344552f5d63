"""The little of CUDA that running a model takes, from the driver alone: no toolkit is needed."""

import contextlib
import ctypes
import functools
import weakref
from collections.abc import Callable, Iterator
from ctypes import byref, c_char_p, c_int, c_size_t, c_uint, c_uint64, c_void_p
from typing import Any

from enginesmith.common.base.errors import StageError

_NON_BLOCKING, _THIS_THREAD_ONLY = (
    1,
    1,
)  # CU_STREAM_NON_BLOCKING, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL


@functools.cache
def driver() -> Any:
    return ctypes.CDLL("libcuda.so.1")


def _call(name: str, *arguments: object) -> None:
    if status := getattr(driver(), name)(*arguments):
        driver().cuGetErrorString(status, byref(text := c_char_p()))
        raise StageError(f"CUDA fails in {name}: {(text.value or b'error %d' % status).decode()}.")


def _made(name: str, *arguments: object) -> c_void_p:
    _call(name, byref(handle := c_void_p()), *arguments)
    return handle


class Gpu:
    """A stream on the first GPU, in the context that PyTorch and the CUDA runtime use too."""

    def __init__(self) -> None:
        _call("cuInit", c_uint(0))
        _call("cuDeviceGet", byref(device := c_int()), 0)
        self._context = _made("cuDevicePrimaryCtxRetain", device)
        with self.current():
            self._stream = _made("cuStreamCreate", c_uint(_NON_BLOCKING))
        self.stream = self._stream.value or 0
        self.free_later(self, "cuStreamDestroy_v2", self._stream)

    def current(self) -> contextlib.AbstractContextManager[None]:
        """Every other method has to be called inside this, from whatever thread."""
        return _within(self._context)

    def free_later(self, owner: object, function: str, handle: object) -> None:
        weakref.finalize(owner, _free, driver(), self._context, function, handle).atexit = False

    def copy(self, direction: str, target: int, source: int, size: int) -> None:
        """`direction` is `HtoD`, `DtoH` or `DtoD`. The memory has to live until `wait`."""
        if size:
            ends = c_void_p(target), c_void_p(source)
            _call(f"cuMemcpy{direction}Async_v2", *ends, c_size_t(size), self._stream)

    def wait(self) -> None:
        _call("cuStreamSynchronize", self._stream)

    def wait_for_all(self) -> None:
        _call("cuCtxSynchronize")

    def free_bytes(self) -> int:
        _call("cuMemGetInfo_v2", byref(free := c_size_t()), byref(c_size_t()))
        return free.value

    def recorded(self, enqueue: Callable[[], None]) -> Callable[[], None] | None:
        """What `enqueue` puts on the stream, as a CUDA graph; None if it cannot be recorded."""
        graph, is_whole = c_void_p(), False
        _call("cuStreamBeginCapture_v2", self._stream, _THIS_THREAD_ONLY)
        try:
            with contextlib.suppress(StageError):
                enqueue()
                is_whole = True
        finally:
            failed = driver().cuStreamEndCapture(self._stream, byref(graph))
        if failed or not graph:
            return None
        try:
            ready = _made("cuGraphInstantiateWithFlags", graph, c_uint64(0)) if is_whole else None
        finally:
            driver().cuGraphDestroy(graph)
        if ready is None:
            return None
        replay = functools.partial(_call, "cuGraphLaunch", ready, self._stream)
        self.free_later(replay, "cuGraphExecDestroy", ready)
        return replay


class Memory:
    """A block on the GPU, which is freed with this object."""

    def __init__(self, gpu: Gpu, size: int) -> None:
        self.size = max(size, 1)  # TensorRT wants an address for an empty tensor too.
        block = _made("cuMemAlloc_v2", c_size_t(self.size))
        self.address = block.value or 0
        gpu.free_later(self, "cuMemFree_v2", block)


@contextlib.contextmanager
def _within(context: c_void_p) -> Iterator[None]:
    _call("cuCtxPushCurrent_v2", context)
    try:
        yield
    finally:
        driver().cuCtxPopCurrent_v2(byref(c_void_p()))


def _free(cuda: Any, context: c_void_p, function: str, handle: object) -> None:
    if not cuda.cuCtxPushCurrent_v2(context):
        getattr(cuda, function)(handle)
        cuda.cuCtxPopCurrent_v2(byref(c_void_p()))
