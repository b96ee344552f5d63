"""Mocks of the CUDA driver, TensorRT and ONNX Runtime's CUDA provider. They test our side only.

The mock GPU's memory is the host's. As on a real one, work on a stream is put off until it is
waited for, and a CUDA graph replays the addresses that it recorded.
"""

import collections
import ctypes
import types
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import onnx_ir as ir
import onnxruntime
import tensorrt_rtx as real

from enginesmith.runtime import cuda
from enginesmith.runtime.dlpack import GpuTensor
from enginesmith.trt import machine

RTX_HEADER = b"vtrt" + bytes(20) + bytes([1, 7, 1, 116])
_SESSION = onnxruntime.InferenceSession


def at(address: int, shape: Sequence[int], dtype: Any = np.float32) -> np.ndarray:
    size = GpuTensor(0, tuple(shape), np.dtype(dtype)).nbytes
    return np.frombuffer(memoryview((ctypes.c_char * size).from_address(address)), dtype).reshape(
        shape
    )


def on_gpu(array: np.ndarray) -> GpuTensor:
    return GpuTensor(array.ctypes.data, array.shape, array.dtype, array)


class Driver:
    def __init__(self) -> None:
        self.calls: collections.Counter[str] = collections.Counter()
        self.memory: dict[int, np.ndarray] = {}
        self.queue: list[Callable[[], object]] = []
        self._graph: list[Callable[[], object]] = []

    def __getattr__(self, name: str) -> Callable[..., int]:
        def call(*arguments: Any) -> int:
            self.calls[name] += 1
            self._do(name, [getattr(a, "_obj", a) for a in arguments])
            return 0

        return call

    def _do(self, name: str, given: list[Any]) -> None:
        if name == "cuMemAlloc_v2":
            block = np.full(given[1].value, 0xFF, np.uint8)
            given[0].value, self.memory[block.ctypes.data] = block.ctypes.data, block
        elif name == "cuMemFree_v2":
            self.memory.pop(given[0].value, None)
        elif name == "cuMemGetInfo_v2":
            given[0].value = 10**9 - sum(map(len, self.memory.values()))
        elif name.startswith("cuMemcpy"):
            target, source, size = (argument.value for argument in given[:3])
            source = ctypes.string_at(source, size) if "HtoD" in name else source
            self.queue.append(lambda: ctypes.memmove(target, source, size))
        elif name.endswith("Synchronize"):
            while self.queue:
                self.queue.pop(0)()
        elif name == "cuStreamEndCapture":
            self._graph, self.queue, given[1].value = self.queue, [], 1
        elif name == "cuGraphLaunch":
            self.queue += self._graph
        elif name in ("cuDevicePrimaryCtxRetain", "cuStreamCreate", "cuGraphInstantiateWithFlags"):
            given[0].value = 7


def tensorrt(
    driver: Driver,
    compute: Callable[[np.ndarray], np.ndarray],
    ranges: Sequence[Any],
    late: bool = False,
) -> Any:
    """A module whose every engine computes `y` from `x`, of the shapes of one of the `ranges`.

    With `late`, the shape of `y` is known only after the run.
    """
    state = types.SimpleNamespace(profile=0, shape=(), addresses={}, allocator=None)
    declared = (-1, 3) if ranges else (2, 3)

    def set_input_shape(_name: str, shape: tuple[int, ...]) -> bool:
        state.shape = shape
        return not ranges or ranges[state.profile][0] <= shape <= ranges[state.profile][2]

    def execute(_stream: int) -> bool:
        shape, addresses = state.shape, dict(state.addresses)

        def work() -> None:
            result = compute(at(addresses["x"], shape))
            if late:
                addresses["y"] = state.allocator.reallocate_output_async(
                    "y", 0, result.nbytes, 16, 7
                )
                state.allocator.notify_shape("y", result.shape)
            at(addresses["y"], result.shape)[...] = result

        driver.queue.append(work)
        return True

    def like(kind: type, **members: object) -> types.SimpleNamespace:
        assert all(hasattr(kind, name) for name in members)
        return types.SimpleNamespace(**members)

    context = like(
        real.IExecutionContext,
        set_optimization_profile_async=lambda index, _: setattr(state, "profile", index) or True,  # type: ignore[func-returns-value]
        set_input_shape=set_input_shape,
        set_tensor_address=state.addresses.__setitem__,
        set_output_allocator=lambda _, allocator: setattr(state, "allocator", allocator),
        get_tensor_shape=lambda _: (-1,) if late else state.shape,
        execute_async_v3=execute,
    )
    modes = {"x": real.TensorIOMode.INPUT, "y": real.TensorIOMode.OUTPUT}
    engine = like(
        real.ICudaEngine,
        num_io_tensors=2,
        num_optimization_profiles=len(ranges) or 1,
        device_memory_size_v2=4096,
        get_tensor_name="xy".__getitem__,
        get_tensor_mode=modes.get,
        get_tensor_dtype=lambda _: real.DataType.FLOAT,
        get_tensor_shape=lambda name: (-1,) if late and name == "y" else declared,
        get_tensor_location=lambda _: real.TensorLocation.DEVICE,
        get_tensor_profile_shape=lambda _, index: ranges[index],
        create_execution_context=lambda: context,
    )
    runtime = like(
        real.Runtime, deserialize_cuda_engine=lambda file: None if b"foreign" in file else engine
    )
    mocked = {"Runtime": lambda _: runtime, "init_libnvinfer_plugins": lambda *_: True}
    return types.SimpleNamespace(**vars(real) | mocked)


class CudaSession:
    """Stands for `InferenceSession`, and computes on the CPU. Each result is times `error`."""

    error = 1.0
    on_cpu: Sequence[str] = ()
    made: list[Mapping[str, str]]

    def __new__(cls, path: Any, options: Any, providers: Any, **others: Any) -> Any:
        is_cuda = isinstance(providers[0], tuple)
        return super().__new__(cls) if is_cuda else _SESSION(path, options, providers, **others)

    def __init__(self, path: Path, options: Any, providers: Any, **_others: Any) -> None:
        self.made.append(providers[0][1])
        self._real = _SESSION(path, options, ["CPUExecutionProvider"])
        self._inputs: dict[str, np.ndarray] = {}
        self._outputs: dict[str, Any] = {}

    def get_providers(self) -> list[str]:
        return ["CUDAExecutionProvider", "CPUExecutionProvider"]

    def get_provider_graph_assignment_info(self) -> list[Any]:
        nodes = [types.SimpleNamespace(op_type=operator) for operator in self.on_cpu]
        return [types.SimpleNamespace(ep_name="CPUExecutionProvider", get_nodes=lambda: nodes)]

    def io_binding(self) -> "CudaSession":
        return self

    def bind_input(self, name: str, _: str, __: int, kind: int, shape: Any, address: int) -> None:
        self._inputs[name] = at(address, shape, ir.DataType(kind).numpy())

    def bind_output(self, name: str, _: str, __: int, *place: Any) -> None:
        self._outputs[name] = (
            at(place[2], place[1], ir.DataType(place[0]).numpy()) if place else None
        )

    def clear_binding_outputs(self) -> None:
        self._outputs = {}

    def run_with_iobinding(self, _binding: object) -> None:
        for name, result in zip(self._outputs, self._real.run(None, self._inputs), strict=True):
            if self._outputs[name] is None:
                self._outputs[name] = np.empty_like(result)
            self._outputs[name][...] = result * self.error

    def get_outputs(self) -> list[Any]:
        return list(map(onnxruntime.OrtValue.ortvalue_from_numpy, self._outputs.values()))


def install(case: Any, sm: int = 89) -> Driver:
    """For the length of a test."""
    driver = Driver()
    enter = case.enter_context
    enter(mock.patch.object(cuda, "driver", lambda: driver))
    enter(mock.patch.object(machine, "gpus", lambda: [machine.Gpu("mock GPU", sm)]))
    enter(mock.patch.object(CudaSession, "made", [], create=True))
    enter(mock.patch.multiple(onnxruntime, InferenceSession=CudaSession, preload_dlls=lambda: None))
    return driver
