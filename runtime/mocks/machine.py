"""Gives a test a mock GPU, and mock libraries for it, for as long as the test runs."""

import importlib
import os
import sys
from typing import Any
from unittest import mock

import onnxruntime

from enginesmith.runtime.mocks.cuda_provider import CudaSession
from enginesmith.runtime.mocks.driver import Driver
from enginesmith.runtime.mocks.tensorrt import TensorRt, full_bindings
from enginesmith.trt import machine, polygraphy_backend


def with_gpu(case: Any, sm: int = 89, name: str = "Mock GPU") -> Driver:
    """Also with ONNX Runtime's CUDA provider, and an empty cache of passes."""
    enter = case.enter_context
    enter(mock.patch.object(Driver, "current", driver := Driver(name, sm)))
    enter(mock.patch.multiple(CudaSession, made=[], threads=set(), create=True))
    enter(mock.patch.multiple(onnxruntime, InferenceSession=CudaSession, preload_dlls=lambda: None))
    enter(mock.patch.dict(os.environ, XDG_CACHE_HOME=case.create_tempdir().full_path))
    return driver


def with_tensorrt(case: Any, driver: Driver, backend: str = "rtx", major: int = 0) -> TensorRt:
    """`major` is the version of the full bindings that are installed. Else RTX's stand in."""
    real = full_bindings(major) if major else importlib.import_module("tensorrt_rtx")
    library, name = TensorRt(real, driver), "tensorrt_rtx" if backend == "rtx" else "tensorrt"
    before = sys.modules.get(name)
    sys.modules[name] = library.module
    case.addCleanup(lambda: sys.modules.update({name: before}) if before else sys.modules.pop(name))
    case.enter_context(mock.patch.object(machine, "is_installed", backend.__eq__))
    case.enter_context(mock.patch.object(polygraphy_backend, "build", library.build))
    return library
