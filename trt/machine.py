"""What this machine has: GPUs, and the TensorRT products that can build for them."""

import ctypes
import importlib.util
import os
import platform
import shutil
import subprocess
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from enginesmith.common.base.errors import StageError
from enginesmith.common.base.extras import install_line
from enginesmith.common.base.processes import run_tied

_SYSTEM_TRTEXEC = "/usr/src/tensorrt/bin"
_CAPABILITY_MAJOR, _CAPABILITY_MINOR = 75, 76  # CUdevice_attribute


def how_to_get(part: str) -> str:
    """A back end, or `cuda` for ONNX Runtime's provider. The extras are empty on Arm."""
    if platform.machine() == "x86_64":
        return {
            "tensorrt": f"run {install_line('tensorrt')}, or under Bazel add --config=tensorrt",
            "trtexec": f"install TensorRT's packages, with it on PATH or in {_SYSTEM_TRTEXEC}",
            "rtx": "run `pip install tensorrt-rtx`",
            "cuda": f"run {install_line('gpu')}",
        }[part]
    jetpack = "install JetPack's, by `sudo apt install tensorrt`"
    return {
        "tensorrt": f"{jetpack}, and make your virtual environment with --system-site-packages",
        "trtexec": jetpack,
        "rtx": f"there is none for Arm, so use full TensorRT: {jetpack}",
        "cuda": "install NVIDIA's onnxruntime-gpu for your JetPack in place of onnxruntime",
    }[part]


@dataclass(frozen=True)
class Gpu:
    name: str
    sm: int  # Compute capability: 89 for 8.9

    def __str__(self) -> str:
        return f"{self.name} (SM {self.sm})"


def gpus() -> list[Gpu]:
    """The GPUs that CUDA shows this process. The first is the one that engines run on."""
    try:
        cuda = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return []
    count = ctypes.c_int()
    if cuda.cuInit(0) or cuda.cuDeviceGetCount(ctypes.byref(count)):
        return []
    found = []
    for ordinal in range(count.value):
        device, major, minor = ctypes.c_int(), ctypes.c_int(), ctypes.c_int()
        name = ctypes.create_string_buffer(256)
        cuda.cuDeviceGet(ctypes.byref(device), ordinal)
        cuda.cuDeviceGetName(name, len(name), device)
        cuda.cuDeviceGetAttribute(ctypes.byref(major), _CAPABILITY_MAJOR, device)
        cuda.cuDeviceGetAttribute(ctypes.byref(minor), _CAPABILITY_MINOR, device)
        found.append(Gpu(name.value.decode(), 10 * major.value + minor.value))
    return found


def trtexec_path() -> str | None:
    return shutil.which("trtexec", path=os.pathsep.join([*os.get_exec_path(), _SYSTEM_TRTEXEC]))


def is_installed(backend: str) -> bool:
    if backend == "trtexec":
        return trtexec_path() is not None
    return importlib.util.find_spec("tensorrt_rtx" if backend == "rtx" else "tensorrt") is not None


def choose_backend(asked: str) -> str:
    """`auto` is full TensorRT where it can run, which takes a GPU; otherwise RTX."""
    if asked != "auto":
        if not is_installed(asked):
            raise StageError(
                f"The {asked} back end is not installed. To get it, {how_to_get(asked)}."
            )
        return asked
    for backend in ("tensorrt", "trtexec", "rtx") if gpus() else ("rtx",):
        if is_installed(backend):
            return backend
    raise StageError(
        "No TensorRT can build an engine here: full TensorRT needs a GPU, and TensorRT-RTX is not "
        f"installed. To get it, {how_to_get('rtx')}; or stop at --until fp16."
    )


def logged(
    command: Sequence[str], given: bytes = b"", **options: Any
) -> subprocess.CompletedProcess[bytes]:
    """The finished process, with both streams as its standard output."""
    options |= {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    return run_tied(command, input=given, **options)
