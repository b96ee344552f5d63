"""A mock TensorRT, with the names, enums and signatures of real bindings. It tests our side only.

A mock engine holds its graph, and runs it by the emulation.
"""

import ctypes
import functools
import importlib
import json
import pickle
import subprocess
import types
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir

from enginesmith.common.base.arrays import Arrays, Runner
from enginesmith.common.graph.files import input_specs, output_specs
from enginesmith.common.graph.prepare import prepare
from enginesmith.common.runners.choose import runner_for
from enginesmith.runtime.mocks.driver import Driver, at
from enginesmith.runtime.mocks.shared_library import load_library
from enginesmith.runtime.mocks.strict import Like, checked
from enginesmith.trt.options import EngineOptions, Profile
from enginesmith.trt.polygraphy_backend import configuration

_HEADER = 28
_TYPES = {"float32": "FLOAT", "float16": "HALF", "bfloat16": "BF16"}
# All that the bindings ask of their libraries. None is ever called.
_LIBRARIES = {
    "libnvinfer": (
        *("createInferBuilder_INTERNAL", "createInferRefitter_INTERNAL", "getPluginRegistry"),
        *("createInferRuntime_INTERNAL", "getBuilderPluginRegistry"),
    ),
    "libnvonnxparser": (
        *("createNvOnnxParserRefitter_INTERNAL", "createNvOnnxParser_INTERNAL"),
        "getNvOnnxParserVersion",
    ),
    "libnvinfer_plugin": ("initLibNvInferPlugins",),
}


@functools.cache
def full_bindings(major: int) -> Any:
    """Those of full TensorRT, from a wheel that has no libraries."""
    abort = ctypes.cast(ctypes.CDLL(None).abort, ctypes.c_void_p).value or 0
    for library, symbols in _LIBRARIES.items():
        load_library(f"{library}.so.{major}", dict.fromkeys(symbols, abort))
    return importlib.import_module("tensorrt_bindings")


@dataclass
class TensorRt:
    real: Any  # The bindings
    driver: Driver
    # What an engine makes of its inputs, given its graph
    compute: Callable[[Runner, Arrays], Arrays] = lambda graph, inputs: graph(inputs)
    starts: bool = True  # It does not on a driver that is too old.
    is_capturable: bool = True
    builds: int = 0
    runs: int = 0

    @property
    def module(self) -> Any:
        mocked = {
            "Runtime": checked(self.real.Runtime.__init__, self._runtime),
            "init_libnvinfer_plugins": checked(self.real.init_libnvinfer_plugins, lambda *_: True),
        }
        return types.SimpleNamespace(**vars(self.real) | mocked)

    def build(
        self,
        backend: str,
        source: Path,
        target: Path,
        profiles: Sequence[Profile],
        options: EngineOptions,
        name: str,
    ) -> subprocess.CompletedProcess[bytes]:
        """Stands for the builder's process. An engine of full TensorRT is for one GPU."""
        configuration(self.real, profiles, options)
        self.builds += 1
        version = bytes(int(part) % 256 for part in f"{self.real.__version__}.0".split(".")[:4])
        gpu = None if backend == "rtx" else self.driver.name
        content = pickle.dumps((onnx.load(source), list(profiles), gpu, name))
        target.write_bytes((b"ftrt" if gpu else b"vtrt") + bytes(20) + version + content)
        log = f"TensorRT version: {self.real.__version__}\n"
        log += "Total Activation Memory: 4096\nTotal Weights Memory: 512"
        return subprocess.CompletedProcess((), 0, log.encode())

    def _runtime(self, logger: Any) -> Like:
        def deserialize(content: bytes) -> Like | None:
            assert self.starts, "The real one crashes here."
            graph, profiles, gpu, _ = pickle.loads(content[_HEADER:])
            if gpu in (None, self.driver.name):
                return _Engine(self, prepare(ir.from_proto(graph)), profiles).like()
            logger.log(logger.ERROR, "The engine plan file is generated on an incompatible device")
            return None

        if not self.starts:
            logger.log(logger.ERROR, "CUDA initialization failure with error: 35")
        return Like(self.real.Runtime, deserialize_cuda_engine=deserialize)


class _Engine:
    """With its one context."""

    def __init__(self, library: TensorRt, model: ir.Model, profiles: Sequence[Profile]) -> None:
        self._library, self._profiles, self._graph = library, profiles, runner_for(model)
        self._inputs, self._outputs = input_specs(model), output_specs(model)
        self._specs = {**self._inputs, **self._outputs}
        # Their outputs' shapes follow from values.
        self._is_late = any(node.op_type in ("NonZero", "Compress") for node in model.graph)
        self._on_host = {
            value.name
            for value in model.graph.inputs
            if any(index and node.op_type in ("Slice", "Reshape") for node, index in value.uses())
        }
        self._layers = [str(node.name) for node in model.graph]
        self._profile = 0
        self._shapes: dict[str, tuple[int, ...]] = {}
        self._addresses: dict[str, int] = {}
        self._allocators: dict[str, Any] = {}

    def like(self) -> Like:
        trt = self._library.real
        context = self._context = Like(
            trt.IExecutionContext,
            set_optimization_profile_async=self._switch,
            set_input_shape=self._set_shape,
            set_tensor_address=self._addresses.__setitem__,
            set_output_allocator=self._allocators.__setitem__,
            get_tensor_shape=self._shape,
            execute_async_v3=self._execute,
            is_stream_capturable=lambda _: self._library.is_capturable,
        )
        modes, places = trt.TensorIOMode, trt.TensorLocation
        return Like(
            trt.ICudaEngine,
            num_io_tensors=len(self._specs),
            num_optimization_profiles=len(self._profiles) or 1,
            device_memory_size_v2=4096,
            get_tensor_name=list(self._specs).__getitem__,
            get_tensor_mode=lambda name: modes.INPUT if name in self._inputs else modes.OUTPUT,
            get_tensor_dtype=self._type,
            get_tensor_shape=self._declared,
            get_tensor_location=lambda n: places.HOST if n in self._on_host else places.DEVICE,
            get_tensor_profile_shape=lambda n, i: list(map(trt.Dims, self._profiles[i][n])),
            create_execution_context=lambda: context,
            create_engine_inspector=lambda: Like(
                trt.EngineInspector, get_engine_information=self._listed
            ),
        )

    def _listed(self, _format: object) -> str:
        """Each node is a layer, which writes four floats."""
        tensors = [{"Dimensions": [2, 2], "Format/Datatype": "Row major linear FP32"}]
        shared = {"LayerType": "gemm", "Inputs": tensors, "Outputs": tensors}
        return json.dumps({"Layers": [{"Name": name} | shared for name in self._layers]})

    def _type(self, name: str) -> Any:
        kind = self._specs[name].dtype.name
        return getattr(self._library.real.DataType, _TYPES.get(kind, kind.upper()))

    def _declared(self, name: str) -> Any:
        sides = (side if isinstance(side, int) else -1 for side in self._specs[name].shape or ())
        return self._library.real.Dims(list(sides))

    def _switch(self, index: int, _stream: int) -> bool:
        self._profile = index
        return index < len(self._profiles)

    def _set_shape(self, name: str, shape: tuple[int, ...]) -> bool:
        self._shapes[name] = shape
        if name in self._on_host or min(self._declared(name), default=0) >= 0:
            return shape == tuple(self._declared(name))
        low, _, high = self._profiles[self._profile][name]
        return all(a <= side <= b for a, side, b in zip(low, shape, high, strict=True))

    def _shape(self, name: str) -> Any:
        if self._is_late:
            return self._declared(name)
        ones = {n: np.ones(self._shapes[n], spec.dtype) for n, spec in self._inputs.items()}
        return self._library.real.Dims(self._graph(ones | self._read(self._on_host))[name].shape)

    def _read(self, names: Any) -> dict[str, np.ndarray]:
        return {n: at(self._addresses[n], self._shapes[n], self._specs[n].dtype) for n in names}

    def _execute(self, stream: int) -> bool:
        early = {name: array.copy() for name, array in self._read(self._on_host).items()}
        inputs, addresses = self._read(self._inputs) | early, dict(self._addresses)

        def work() -> None:
            self._library.runs += 1
            if profiler := vars(self._context).get("profiler"):
                for name in self._layers:
                    profiler.report_layer_time(name, 0.5)
            given = {name: array.copy() for name, array in inputs.items()}
            for name, result in self._library.compute(self._graph, given).items():
                if allocator := self._allocators.get(name):
                    addresses[name] = allocator.reallocate_output_async(
                        name, 0, result.nbytes, 16, stream
                    )
                    allocator.notify_shape(name, self._library.real.Dims(result.shape))
                at(addresses[name], result.shape, self._specs[name].dtype)[...] = result

        self._library.driver.enqueue(stream, work)
        return True
