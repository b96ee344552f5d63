"""Runs an ONNX file as users deploy it. On a CPU this hides FP16 faults; see `interpreter`."""

from pathlib import Path
from typing import Literal

import numpy as np
import onnxruntime as ort

from enginesmith.common.base.arrays import Arrays
from enginesmith.common.base.errors import StageError
from enginesmith.common.base.extras import install_line

Device = Literal["cpu", "cuda"]
_FATAL_ONLY = 4  # What it would log, it also raises.


def quiet_options() -> ort.SessionOptions:
    options = ort.SessionOptions()
    options.log_severity_level = _FATAL_ONLY
    return options


class OnnxRuntime:
    """A runner. It never falls back to another device."""

    def __init__(
        self,
        path: Path,
        device: Device = "cpu",
        optimize: bool = True,
        content: bytes | None = None,
    ) -> None:
        """`content` is a rewritten form of the file, to run in its place."""
        options = quiet_options()
        if not optimize:
            options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
            options.add_session_config_entry("session.disable_prepacking", "1")
        # The arena rounds requests up and keeps them, which doubles the peak of large graphs.
        options.enable_cpu_mem_arena = False
        provider, settings = "CPUExecutionProvider", {}
        if device == "cuda":
            provider, settings = "CUDAExecutionProvider", {"use_tf32": "0"}
            if provider in ort.get_available_providers():
                ort.preload_dlls()
        try:
            self._session = ort.InferenceSession(
                content or str(path.resolve()),
                options,
                [(provider, settings)],
                enable_fallback=False,
            )
        except Exception as error:  # Its errors share no base class.
            raise StageError(f"ONNX Runtime cannot load {path.name}: {error}") from error
        if provider not in self._session.get_providers():
            raise StageError(
                "CUDA was asked for, and ONNX Runtime cannot use it here. "
                f"Its CUDA libraries come with {install_line('gpu')}; `enginesmith doctor` shows "
                "whether a GPU is seen."
            )
        self._outputs = [output.name for output in self._session.get_outputs()]

    def __call__(self, inputs: Arrays) -> dict[str, np.ndarray]:
        try:
            results = self._session.run(None, dict(inputs))
        except Exception as error:
            raise StageError(f"ONNX Runtime cannot run the graph: {error}") from error
        return dict(zip(self._outputs, results, strict=True))


def runtime_rejection(path: Path) -> str | None:
    """Why ONNX Runtime cannot load the file, if it cannot."""
    try:
        OnnxRuntime(path, optimize=False)
    except StageError as error:
        return str(error)
    return None
