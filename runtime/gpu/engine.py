"""An engine through the Python API of TensorRT or of TensorRT-RTX."""

import collections
import importlib
import statistics
import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import ml_dtypes
import numpy as np

from enginesmith.common.base.arrays import Arrays, TensorSpec
from enginesmith.common.base.errors import StageError
from enginesmith.runtime.gpu.dlpack import GpuTensor
from enginesmith.runtime.gpu.on_gpu import OnGpu, Tensors
from enginesmith.runtime.session import PROFILED_RUNS
from enginesmith.trt import machine
from enginesmith.trt.engine_file import EngineFile, cannot_load
from enginesmith.trt.layers import Layer, from_inspector
from enginesmith.trt.profiles import profile_for

_TYPES = {"FLOAT": "float32", "HALF": "float16", "BF16": ml_dtypes.bfloat16}  # Others are NumPy's.


class Engine(OnGpu):
    def __init__(self, file: EngineFile) -> None:
        super().__init__()
        self.backend = "TensorRT-RTX" if file.is_rtx else "TensorRT"
        if reason := machine.driver_too_old(file.module):
            raise StageError(f"Cannot run {file}: {reason}.")
        trt = self._trt = _imported(file.module)
        self.tensorrt = f"{self.backend} {trt.__version__}"
        self._errors: list[str] = []
        with self.gpu.current():
            # Each of these has to outlive the next.
            self._logger = _logger(trt, self._errors)
            trt.init_libnvinfer_plugins(self._logger, "")
            self._errors.clear()
            self._runtime = trt.Runtime(self._logger)
            if self._errors:  # It is then a dead object, and any call on it would crash.
                raise StageError(
                    f"{self.backend} cannot start on the driver {machine.driver_version()}, which "
                    f"may be too old for it. {self._said()}"
                )
            self._runtime.engine_host_code_allowed = True  # A version-compatible engine has some.
            engine = self._engine = self._runtime.deserialize_cuda_engine(file.path.read_bytes())
            if engine is None:
                raise cannot_load(file, trt.__version__, self._said())
            self._context = self._require(engine.create_execution_context(), "start")
            # Its layers' details are for the inspector, and would slow every launch.
            self._context.nvtx_verbosity = trt.ProfilingVerbosity.NONE
        names = [engine.get_tensor_name(index) for index in range(engine.num_io_tensors)]
        taken = [name for name in names if engine.get_tensor_mode(name) == trt.TensorIOMode.INPUT]
        self.inputs = {name: self._spec(name) for name in taken}
        self.outputs = {name: self._spec(name) for name in names if name not in taken}
        dynamic = [name for name, spec in self.inputs.items() if None in (spec.shape or ())]
        self.profiles = [
            {name: self._ends(name, index) for name in dynamic}
            for index in range(engine.num_optimization_profiles if dynamic else 0)
        ]
        self.activation_bytes = engine.device_memory_size_v2
        host = trt.TensorLocation.HOST
        self._on_host = [name for name in taken if engine.get_tensor_location(name) == host]
        self._profile = 0
        self._late: dict[str, Any] = {}  # The outputs whose shapes follow from the values
        self._replay: Callable[[], None] | None = None
        self._results: Tensors = {}
        shapes = {end for profile in self.profiles for end in zip(*profile.values(), strict=True)}
        self._may_record = len(shapes) <= 1 and not self._on_host

    def replays(self) -> bool:
        return self._replay is not None

    def launch(self, inputs: Tensors, replay: bool) -> Tensors:
        self._errors.clear()
        if replay and self._replay:
            profile_for(self.profiles, {name: tensor.shape for name, tensor in inputs.items()})
            self._replay()
            return self._results
        results = self._bound(inputs)
        self._enqueue()
        if self._late:
            self.gpu.wait()
            return {name: results.get(name) or self._late[name].result() for name in self.outputs}
        if replay and self._may_record:  # The first run has done whatever TensorRT does only once.
            self.gpu.wait()
            self._may_record, self._results = False, results
            # TensorRT-RTX may allocate while it runs, which cannot be recorded.
            is_capturable = getattr(self._context, "is_stream_capturable", lambda _: True)
            self._replay = self.gpu.recorded(self._enqueue) if is_capturable(self.stream) else None
        return results

    def profiled(self, inputs: Arrays) -> tuple[Sequence[Layer], Mapping[str, float]]:
        times: dict[str, list[float]] = collections.defaultdict(list)

        def run() -> str:
            self._context.profiler = self._profiler = _profiler(self._trt, times)
            self._replay, self._may_record = None, False
            for _ in range(PROFILED_RUNS):
                self.launch(self.uploaded(inputs), replay=False)
                self.gpu.wait()
            inspector = self._engine.create_engine_inspector()
            inspector.execution_context = self._context  # It then gives this run's shapes.
            return inspector.get_engine_information(self._trt.LayerInformationFormat.JSON)

        layers = from_inspector(self.in_turn(run))
        return layers, {name: statistics.median(each) for name, each in times.items()}

    def _bound(self, inputs: Tensors) -> dict[str, GpuTensor]:
        context = self._context
        profile = profile_for(self.profiles, {name: t.shape for name, t in inputs.items()})
        if profile != self._profile:
            self._require(context.set_optimization_profile_async(profile, self.stream), "switch")
            self._profile = profile
        # TensorRT reads an input on the host if its values are a shape.
        self._held = {name: self.fetched(inputs[name]) for name in self._on_host}
        if self._held:
            self.gpu.wait()
        for name, tensor in inputs.items():
            self._require(context.set_input_shape(name, tensor.shape), f"take {name!r}")
            address = self._held[name].ctypes.data if name in self._held else tensor.address
            context.set_tensor_address(name, address)
        results = {}
        for name, spec in self.outputs.items():
            shape = tuple(context.get_tensor_shape(name))
            if name not in self._late and min(shape, default=0) >= 0:
                results[name] = self.tensor(("output", name), shape, spec.dtype)
                context.set_tensor_address(name, results[name].address)
            elif name not in self._late:
                self._late[name] = _allocator(self._trt, self, spec.dtype)
                context.set_output_allocator(name, self._late[name])
        return results

    def _enqueue(self) -> None:
        self._require(self._context.execute_async_v3(self.stream), "run")

    def _require(self, result: Any, action: str) -> Any:
        if result is None or result is False:
            raise StageError(f"The engine fails to {action}. {self._said()}".rstrip())
        return result

    def _said(self) -> str:
        return f"TensorRT says: {self._errors[0][:400]}" if self._errors else ""

    def _spec(self, name: str) -> TensorSpec:
        kind, sides = self._engine.get_tensor_dtype(name).name, self._engine.get_tensor_shape(name)
        dtype = np.dtype(_TYPES.get(kind, kind.lower()))
        return TensorSpec(dtype, tuple(None if side < 0 else side for side in sides))

    def _ends(self, name: str, profile: int) -> Any:
        return tuple(map(tuple, self._engine.get_tensor_profile_shape(name, profile)))


def _imported(module: str) -> Any:
    try:
        return importlib.import_module(module)
    except (ImportError, OSError) as error:
        raise StageError(f"{module} is installed, and cannot be imported: {error}") from error


def _logger(trt: Any, errors: list[str]) -> Any:
    class Logger(trt.ILogger):
        def log(self, severity: Any, message: str) -> None:
            if severity in (trt.ILogger.ERROR, trt.ILogger.INTERNAL_ERROR):
                errors.append(message)

    return Logger()


def _profiler(trt: Any, times: Mapping[str, list[float]]) -> Any:
    class Profiler(trt.IProfiler):
        def report_layer_time(self, name: str, ms: float) -> None:
            times[name].append(ms)

    return Profiler()


def _allocator(trt: Any, session: OnGpu, dtype: np.dtype) -> Any:
    """TensorRT asks it for memory in mid-run, and then tells it the shape."""
    buffer = weakref.WeakMethod(session.buffer)

    class Allocator(trt.IOutputAllocator):
        def reallocate_output(self, name: str, _memory: int, size: int, *_others: object) -> int:
            self.memory = buffer()(("output", name), size)  # type: ignore[misc]
            return int(self.memory.address)

        reallocate_output_async = reallocate_output

        def notify_shape(self, _name: str, shape: Any) -> None:
            self.shape = tuple(shape)

        def result(self) -> GpuTensor:
            return GpuTensor(self.memory.address, self.shape, dtype, self.memory)

    return Allocator()
