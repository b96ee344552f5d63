"""A graph in ONNX Runtime's CUDA provider. It never falls back to the CPU as a whole."""

import collections
import contextlib
import io
import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx_ir as ir
import onnxruntime as ort

from enginesmith.common.base.errors import StageError
from enginesmith.common.graph.chance import first_random
from enginesmith.common.graph.files import every_node, input_specs, output_specs, types_in
from enginesmith.common.runners.choose import is_quantised
from enginesmith.common.runners.kernels import NARROW
from enginesmith.common.runners.onnx_runtime import quiet_options
from enginesmith.runtime.gpu.dlpack import GpuTensor
from enginesmith.runtime.gpu.on_gpu import OnGpu, Tensors
from enginesmith.trt import machine
from enginesmith.trt.capability import lacking

_CUDA = "CUDAExecutionProvider"
# These have CUDA kernels, and are put on the CPU only where they compute a shape.
_ON_SHAPES = frozenset(
    {"Add", "Cast", "Concat", "ConstantOfShape", "Div", "Equal", "Expand", "Floor", "Gather", "Max"}
    | {"Min", "Mod", "Mul", "Neg", "Range", "ReduceProd", "Reshape", "Shape", "Slice", "Split"}
    | {"Squeeze", "Sub", "Transpose", "Unsqueeze", "Where", "MemcpyFromHost", "MemcpyToHost"}
)
# Every input of these is read on the GPU.
_ONLY_DATA = frozenset({"Add", "Concat", "Div", "Gather", "Gemm", "MatMul", "Mul", "Sub", "Where"})
_LONGEST_SETTING = 64
_RUNS_TO_RECORD = 3  # It records after one or two plain runs, by its version.


@dataclass(frozen=True)
class Settings:
    """Those of ONNX Runtime that change results. The gates, `load` and Triton have the same."""

    tf32: bool
    optimize: bool

    @classmethod
    def of(cls, model: ir.Model) -> "Settings":
        """TF32 rounds the operands of each FP32 product as FP16 would, which undoes a plan.

        But turning it off also takes narrow convolutions off the tensor cores, and triples a run.
        """
        convolves = any("Conv" in node.op_type for node in every_node(model))
        return cls(convolves and bool(NARROW & types_in(model)), not is_quantised(model))


class CudaProvider(OnGpu):
    backend = "ONNX Runtime"

    def __init__(self, path: Path, model: ir.Model) -> None:
        if not machine.gpus():
            raise StageError("CUDA was asked for, and no GPU is seen. See `enginesmith doctor`.")
        if _CUDA not in ort.get_available_providers():
            raise _unusable()
        if reason := lacking(types_in(model), machine.gpus()[0].sm, f"the {machine.gpus()[0]}"):
            raise StageError(f"{path.name} does not run here: {reason}.")
        super().__init__()
        self._path, self._outputs = path, output_specs(model)
        specs = [*input_specs(model).values(), *self._outputs.values()]
        if len(self._outputs) < len(model.graph.outputs) or any(s.dtype.kind == "O" for s in specs):
            raise StageError(
                f"{path.name} has a string, sequence or map, and so runs on the CPU only."
            )
        self._settings = Settings.of(model)
        is_fixed = all(s.shape is not None and all(type(n) is int for n in s.shape) for s in specs)
        self._sessions: dict[bool, tuple[Any, Any]] = {}
        self._fixed: Tensors = {}  # The outputs of the CUDA graph
        self._replays = False
        if is_fixed and not first_random(model) and not _has_host_input(model):
            with contextlib.suppress(StageError):  # It refuses control flow, and nodes on the CPU.
                self._session(replay=True)
                self._replays = True
                # While it records, other threads' allocations fail, so it does that now.
                inputs: Any = input_specs(model)
                ones = {name: np.ones(spec.shape, spec.dtype) for name, spec in inputs.items()}
                for _ in range(_RUNS_TO_RECORD):
                    self(ones)
        self.notes = _left_on_the_cpu(self._session(self._replays)[0])
        if is_quantised(model):
            self.notes = [*self.notes, "ONNX Runtime only simulates 8 bits. An engine is faster."]

    def replays(self) -> bool:
        return self._replays

    def launch(self, inputs: Tensors, replay: bool) -> Tensors:
        replay = replay and self._replays
        try:
            return self._launch(inputs, replay)
        except StageError:
            if not replay:
                raise
        results = self._launch(inputs, replay=False)  # Some kernels cannot be recorded.
        self._replays = False
        del self._sessions[True]
        return results

    def _launch(self, inputs: Tensors, replay: bool) -> Tensors:
        is_bound = replay and bool(self._fixed)
        session, binding = self._session(replay)
        self.gpu.wait()  # It has a stream of its own, for which it waits itself.
        try:
            for name, tensor in () if is_bound else inputs.items():
                binding.bind_input(name, *_described(tensor))
            if replay and not is_bound:
                self._fixed = {
                    name: self.tensor(("output", name), spec.shape, spec.dtype)  # type: ignore[arg-type]
                    for name, spec in self._outputs.items()
                }
                for name, tensor in self._fixed.items():
                    binding.bind_output(name, *_described(tensor))
            elif not replay:
                binding.clear_binding_outputs()
                for name in self._outputs:
                    binding.bind_output(name, "cuda", 0)
            session.run_with_iobinding(binding)
        except Exception as error:  # Its errors share no base class.
            raise StageError(f"ONNX Runtime cannot run the graph: {error}") from error
        if replay:
            return self._fixed
        made = zip(self._outputs.items(), binding.get_outputs(), strict=True)
        return {n: GpuTensor(_address(v), tuple(v.shape()), s.dtype, v) for (n, s), v in made}

    def _session(self, replay: bool) -> tuple[Any, Any]:
        if replay not in self._sessions:
            options = quiet_options()
            if not self._settings.optimize:
                options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
            chosen = {"use_tf32": self._settings.tf32, "enable_cuda_graph": replay}
            settings = {name: str(int(is_on)) for name, is_on in chosen.items()}
            options.add_session_config_entry("session.record_ep_graph_assignment_info", "1")
            session = _opened(str(self._path.resolve()), options, settings, self._path.name)
            self._sessions[replay] = session, session.io_binding()
        return self._sessions[replay]


def emulating(model: bytes, options: ort.SessionOptions) -> Any:
    """A session for the emulation, which does its own rounding."""
    return _opened(model, options, {"use_tf32": "0"}, "the emulation")


def _opened(
    model: str | bytes, options: ort.SessionOptions, settings: dict[str, str], name: str
) -> Any:
    try:
        with contextlib.redirect_stdout(io.StringIO()):  # It prints what it cannot find.
            ort.preload_dlls()
        session = ort.InferenceSession(model, options, [(_CUDA, settings)], enable_fallback=False)
    except Exception as error:
        raise StageError(f"ONNX Runtime cannot load {name}: {error}") from error
    if _CUDA not in session.get_providers():
        raise _unusable()
    return session


def _has_host_input(model: ir.Model) -> bool:
    """A kernel reads a setting, such as a Slice's bounds, on the host. A replay would not."""
    return any(
        node.op_type in ("ConstantOfShape", "Range") or (index and node.op_type not in _ONLY_DATA)
        for value in model.graph.inputs
        if value.shape is None or math.prod(value.shape.numpy()) <= _LONGEST_SETTING
        for node, index in value.uses()
    )


def _unusable() -> StageError:
    return StageError(
        f"CUDA was asked for, and ONNX Runtime cannot use it here: {machine.how_to_get('cuda')}."
    )


def _described(tensor: GpuTensor) -> tuple[object, ...]:
    kind = int(ir.DataType.from_numpy(tensor.dtype))
    return "cuda", 0, kind, list(tensor.shape), tensor.address


def _address(value: Any) -> int:
    return value.data_ptr() if np.prod(value.shape()) else 0


def _left_on_the_cpu(session: Any) -> list[str]:
    """ONNX Runtime does that without a word, and one such node can take seconds."""
    if not hasattr(session, "get_provider_graph_assignment_info"):
        return ["This ONNX Runtime does not say whether it leaves any node on the CPU."]
    parts = (part for part in session.get_provider_graph_assignment_info() if part.ep_name != _CUDA)
    counts = collections.Counter(node.op_type for part in parts for node in part.get_nodes())
    slow = ", ".join(f"{n} {op}" for op, n in sorted(counts.items()) if op not in _ON_SHAPES)
    return [f"These nodes have no CUDA kernel, and run on the CPU: {slow}."] if slow else []
