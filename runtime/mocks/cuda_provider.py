"""A mock of ONNX Runtime's CUDA provider, which computes on the CPU. It tests our side only."""

import threading
import types
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir
import onnxruntime

from enginesmith.runtime.mocks.driver import at

_SESSION = onnxruntime.InferenceSession
_SETTINGS = {"use_tf32", "enable_cuda_graph"}


class CudaSession:
    """Stands for `InferenceSession`. Each result is times `error`.

    As the real one does, it keeps a CUDA graph for each thread, which holds the first values of
    the inputs that are read on the host.
    """

    error = 1.0
    on_cpu: Sequence[str] = ()
    made: list[Mapping[str, str]]
    threads: set[int]  # Those that have run one

    def __new__(cls, path: Any, options: Any, providers: Any, **others: Any) -> Any:
        is_cuda = isinstance(providers[0], tuple)
        return super().__new__(cls) if is_cuda else _SESSION(path, options, providers, **others)

    def __init__(self, path: Path, options: Any, providers: Any, enable_fallback: bool) -> None:
        ((_, settings),) = providers
        assert settings.keys() <= _SETTINGS and not enable_fallback
        self.made.append(settings)
        self._real = _SESSION(path, options, ["CPUExecutionProvider"])
        self._inputs: dict[str, np.ndarray] = {}
        self._outputs: dict[str, Any] = {}
        nodes = onnx.load(path).graph.node if settings.get("enable_cuda_graph") == "1" else ()
        self._on_host = {
            n for node in nodes if node.op_type in ("Slice", "Trilu") for n in node.input[1:]
        }
        self._recorded: dict[str, np.ndarray] = {}

    def get_providers(self) -> list[str]:
        return ["CUDAExecutionProvider", "CPUExecutionProvider"]

    def get_provider_graph_assignment_info(self) -> list[Any]:
        nodes = [types.SimpleNamespace(op_type=operator) for operator in self.on_cpu]
        return [types.SimpleNamespace(ep_name="CPUExecutionProvider", get_nodes=lambda: nodes)]

    def run(self, names: Sequence[str] | None, feed: Mapping[str, np.ndarray]) -> Any:
        return self._real.run(names, feed)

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
        self.threads.add(threading.get_ident())
        for name in self._on_host & self._inputs.keys():
            self._recorded.setdefault(name, self._inputs[name].copy())
        results = self._real.run(list(self._outputs), self._inputs | self._recorded)
        for name, result in zip(self._outputs, results, strict=True):
            if self._outputs[name] is None:
                self._outputs[name] = np.empty_like(result)
            self._outputs[name][...] = result * self.error

    def get_outputs(self) -> list[Any]:
        return list(map(onnxruntime.OrtValue.ortvalue_from_numpy, self._outputs.values()))
