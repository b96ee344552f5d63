"""Runs an ONNX file as users deploy it. On a CPU this hides FP16 faults; see `interpreter`."""

import ctypes
import re
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir
import onnxruntime as ort

from enginesmith.common.base.arrays import Arrays
from enginesmith.common.base.errors import StageError

_FATAL_ONLY = 4  # What it would log, it also raises.


def quiet_options() -> ort.SessionOptions:
    options = ort.SessionOptions()
    options.log_severity_level = _FATAL_ONLY
    return options


def session_runner(session: ort.InferenceSession) -> Callable[[Mapping[str, Any]], list[Any]]:
    """Also takes and gives the types that ONNX Runtime cannot exchange with NumPy."""
    if not any(_is_foreign(side.type) for side in (*session.get_inputs(), *session.get_outputs())):
        return lambda feed: session.run(None, dict(feed))

    def run(feed: Mapping[str, Any]) -> list[Any]:
        values = {name: _value(np.asarray(array, order="C")) for name, array in feed.items()}
        return [_array(value) for value in session.run_with_ort_values(None, values)]

    return run


def as_arrays(names: Sequence[str], results: Sequence[Any]) -> dict[str, np.ndarray]:
    """A sequence becomes `NAME[0]`, `NAME[1]`, ..., and a list of maps one row for each map."""
    arrays = {}
    for name, result in zip(names, results, strict=True):
        if isinstance(result, list) and result and isinstance(result[0], dict):
            arrays[name] = np.array([list(row.values()) for row in result], np.float32)
            arrays[f"{name}.keys"] = np.array(list(result[0]))
        elif isinstance(result, list):
            arrays |= {f"{name}[{index}]": item for index, item in enumerate(result)}
        elif result is not None:
            arrays[name] = result
    return arrays


def _is_foreign(kind: str) -> bool:
    return re.fullmatch(r"tensor\((bfloat16|float[48]\w+|u?int[24])\)", kind) is not None


def _value(array: np.ndarray) -> ort.OrtValue:
    tensor = ir.Tensor(array)
    if tensor.dtype.bitwidth < 8:  # It reads these packed, from the start of the buffer.
        packed = np.frombuffer(tensor.tobytes(), np.uint8)
        array = np.resize(packed, array.shape)
    return ort.OrtValue.ortvalue_from_numpy_with_onnx_type(array, int(tensor.dtype))


def _array(value: ort.OrtValue) -> np.ndarray:
    if not _is_foreign(value.data_type()):
        return value.numpy()
    content = ctypes.string_at(value.data_ptr(), value.tensor_size_in_bytes())
    proto = onnx.TensorProto(dims=value.shape(), data_type=value.element_type(), raw_data=content)
    return onnx.numpy_helper.to_array(proto)


class OnnxRuntime:
    """A runner on the CPU."""

    def __init__(
        self, path: Path, optimize: bool = True, content: bytes | None = None, arena: bool = False
    ) -> None:
        """`content` is a rewritten form of the file, to run in its place.

        An `arena` keeps memory between runs, which is faster and doubles a large graph's peak.
        With it, threads also wait for the next run by spinning.
        """
        options = quiet_options()
        if not optimize:
            options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
            options.add_session_config_entry("session.disable_prepacking", "1")
        options.enable_cpu_mem_arena = arena
        options.add_session_config_entry("session.intra_op.allow_spinning", str(int(arena)))
        source, providers = content or str(path.resolve()), ["CPUExecutionProvider"]
        try:
            self._session = ort.InferenceSession(source, options, providers, enable_fallback=False)
        except Exception as error:  # Its errors share no base class.
            raise StageError(f"ONNX Runtime cannot load {path.name}: {error}") from error
        self._run = session_runner(self._session)
        self._outputs = [output.name for output in self._session.get_outputs()]

    def __call__(self, inputs: Arrays) -> dict[str, np.ndarray]:
        try:
            results = self._run(inputs)
        except Exception as error:
            raise StageError(f"ONNX Runtime cannot run the graph: {error}") from error
        return as_arrays(self._outputs, results)


def runtime_rejection(path: Path) -> str | None:
    """Why ONNX Runtime cannot load the file, if it cannot."""
    try:
        OnnxRuntime(path, optimize=False)
    except StageError as error:
        return str(error)
    return None
