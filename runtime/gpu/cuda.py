"""The little of CUDA that running a model takes, from the driver alone: no toolkit is needed."""

import contextlib
import functools
import weakref
from collections.abc import Callable, Iterator
from typing import Any

from enginesmith.common.base.errors import StageError
from enginesmith.trt.driver import bindings, call


class Gpu:
    """A stream on the first GPU, in the context that PyTorch and the CUDA runtime use too."""

    def __init__(self) -> None:
        call("cuInit", 0)
        self._context = call("cuDevicePrimaryCtxRetain", call("cuDeviceGet", 0))
        with self.current():
            flags = bindings().CUstream_flags.CU_STREAM_NON_BLOCKING
            self.stream = int(call("cuStreamCreate", flags))
        self.free_later(self, "cuStreamDestroy", self.stream)

    def current(self) -> contextlib.AbstractContextManager[None]:
        """Every other method has to be called inside this, from whatever thread."""
        return _within(self._context)

    def free_later(self, owner: object, function: str, handle: object) -> None:
        weakref.finalize(owner, _free, self._context, function, handle).atexit = False

    def copy(self, direction: str, target: int, source: int, size: int) -> None:
        """`direction` is `HtoD`, `DtoH` or `DtoD`. The memory has to live until `wait`."""
        if size:
            call(f"cuMemcpy{direction}Async", target, source, size, self.stream)

    def wait(self) -> None:
        call("cuStreamSynchronize", self.stream)

    def follow(self, stream: int) -> None:
        """Our later work waits for what another stream has been given so far. No thread does."""
        event = call("cuEventCreate", bindings().CUevent_flags.CU_EVENT_DISABLE_TIMING)
        try:
            call("cuEventRecord", event, stream)
            call("cuStreamWaitEvent", self.stream, event, 0)
        finally:
            call("cuEventDestroy", event)

    def free_bytes(self) -> int:
        return call("cuMemGetInfo")[0]

    def recorded(self, enqueue: Callable[[], None]) -> Callable[[], None] | None:
        """What `enqueue` puts on the stream, as a CUDA graph; None if it cannot be recorded."""
        mode = bindings().CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_THREAD_LOCAL
        is_whole = False
        call("cuStreamBeginCapture", self.stream, mode)
        try:
            with contextlib.suppress(StageError):
                enqueue()
                is_whole = True
        finally:
            failed, graph = bindings().cuStreamEndCapture(self.stream)
        if failed or not int(graph):
            return None
        try:
            ready = call("cuGraphInstantiate", graph, 0) if is_whole else None
        finally:
            call("cuGraphDestroy", graph)
        if ready is None:
            return None
        replay = functools.partial(call, "cuGraphLaunch", ready, self.stream)
        self.free_later(replay, "cuGraphExecDestroy", ready)
        return replay


class Memory:
    """A block on the GPU, which is freed with this object."""

    def __init__(self, gpu: Gpu, size: int) -> None:
        self.size = max(size, 1)  # TensorRT wants an address for an empty tensor too.
        self.address = int(call("cuMemAlloc", self.size))
        gpu.free_later(self, "cuMemFree", self.address)


@contextlib.contextmanager
def _within(context: Any) -> Iterator[None]:
    call("cuCtxPushCurrent", context)
    try:
        yield
    finally:
        call("cuCtxPopCurrent")


def _free(context: Any, function: str, handle: object) -> None:
    with contextlib.suppress(StageError), _within(context):
        call(function, handle)
