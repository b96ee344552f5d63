"""What the two GPU back ends share: buffers that are kept, copies, and one call at a time."""

import abc
import weakref
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import numpy as np

from enginesmith.common.base.arrays import Arrays
from enginesmith.runtime.gpu.cuda import Gpu, Memory
from enginesmith.runtime.gpu.dlpack import GpuTensor
from enginesmith.runtime.session import Session, Times, timed

Tensors = Mapping[str, GpuTensor]
_Result = TypeVar("_Result")


class OnGpu(Session):
    """A back end reads and writes only buffers of ours, which stay in place for a CUDA graph."""

    def __init__(self) -> None:
        self.gpu = Gpu()
        self.stream = self.gpu.stream
        self.activation_bytes: int | None = None
        # ONNX Runtime keeps a CUDA graph and library handles for each thread, and never frees them.
        self._thread = ThreadPoolExecutor(1, "enginesmith")
        self._buffers: dict[object, Memory] = {}
        # For each output, the memory of a result that has been dropped, and who read it
        self._spare: dict[str, tuple[Memory, set[int]]] = {}
        with self.gpu.current():
            self._free_before = self.gpu.free_bytes()

    @abc.abstractmethod
    def launch(self, inputs: Tensors, replay: bool) -> Tensors:
        """The results, ready once the stream is. `replay` allows a CUDA graph."""

    @abc.abstractmethod
    def replays(self) -> bool:
        """Whether the last launch that was allowed a CUDA graph has left one."""

    def in_turn(self, work: Callable[[], _Result]) -> _Result:
        """Does all of this model's work on one thread."""

        def within() -> _Result:
            with self.gpu.current():
                return work()

        return self._thread.submit(within).result()

    def buffer(self, key: object, size: int) -> Memory:
        """The same memory each time, unless it has to grow."""
        if key not in self._buffers or self._buffers[key].size < size:
            self._buffers.pop(key, None)
            self._buffers[key] = Memory(self.gpu, size)
        return self._buffers[key]

    def tensor(self, key: object, shape: tuple[int, ...], dtype: np.dtype) -> GpuTensor:
        memory = self.buffer(key, GpuTensor(0, shape, dtype).nbytes)
        return GpuTensor(memory.address, shape, dtype, memory)

    def __call__(self, inputs: Mapping[str, Any]) -> Mapping[str, Any]:
        """The results stay on the GPU if any input was there."""
        stays = any(isinstance(value, GpuTensor) for value in inputs.values())

        def run() -> Mapping[str, Any]:
            try:
                made = self.launch(self.uploaded(inputs), replay=True)
                return {n: self._kept(n, t) if stays else self.fetched(t) for n, t in made.items()}
            finally:
                self.gpu.wait()

        return self.in_turn(run)

    def fetched(self, tensor: GpuTensor) -> np.ndarray:
        """Filled once the stream is done."""
        array = np.empty(tensor.shape, tensor.dtype)
        self.gpu.copy("DtoH", array.ctypes.data, tensor.address, tensor.nbytes)
        return array

    def times(self, inputs: Arrays, warm_up: int, runs: int) -> Times:
        whole = timed(lambda: self(inputs), warm_up, runs)

        def measure() -> Times:
            there, used = self.uploaded(inputs), self._free_before - self.gpu.free_bytes()

            def alone(replay: bool) -> list[float]:
                def run() -> None:
                    self.launch(there, replay)
                    self.gpu.wait()

                return timed(run, warm_up, runs)

            replayed = alone(replay=True)
            replayed, plain = (replayed, alone(replay=False)) if self.replays() else ([], replayed)
            return Times(whole, plain, replayed, max(used, 0), self.activation_bytes)

        return self.in_turn(measure)

    def uploaded(self, inputs: Mapping[str, Any]) -> Tensors:
        there = {}
        for name, value in inputs.items():
            there[name] = target = self.tensor(("input", name), value.shape, value.dtype)
            if isinstance(value, GpuTensor):
                self.gpu.copy("DtoD", target.address, value.address, target.nbytes)
            else:  # The driver has read pageable memory by the time that it returns.
                array = np.asarray(value, order="C")
                self.gpu.copy("HtoD", target.address, array.ctypes.data, target.nbytes)
        return there

    def _kept(self, name: str, tensor: GpuTensor) -> GpuTensor:
        """A copy that the next call does not overwrite."""
        memory, readers = self._spare.pop(name, (None, set[int]()))
        if memory is None or memory.size < tensor.nbytes:
            memory = Memory(self.gpu, tensor.nbytes)
        else:  # Whoever dropped it may still be reading it, on a stream of their own.
            for stream in readers - {self.stream}:
                self.gpu.follow(stream)
        self.gpu.copy("DtoD", memory.address, tensor.address, tensor.nbytes)
        result = GpuTensor(memory.address, tensor.shape, tensor.dtype, memory)
        weakref.finalize(result, self._spare.__setitem__, name, (memory, result.readers))
        return result
