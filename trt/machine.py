"""What this machine has: GPUs, and the TensorRT products that can build for them."""

import importlib.metadata
import importlib.util
import os
import platform
import shutil
from dataclasses import dataclass
from pathlib import Path

from enginesmith.common.base.errors import StageError
from enginesmith.common.base.extras import install_line
from enginesmith.trt import driver

_SYSTEM_TRTEXEC = "/usr/src/tensorrt/bin"
_RELEASE = Path("/sys/module/nvidia/version")
_CAPABILITY = "CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_"
_DRIVERS = {13: 580, 12: 525}  # The first for each CUDA


def how_to_get(part: str) -> str:
    """A back end, or `cuda` for ONNX Runtime's provider. A Jetson has JetPack's own."""
    if "tegra" not in platform.release():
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
        "rtx": f"none has been tried on a Jetson, so use full TensorRT: {jetpack}",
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
    if not driver.starts():
        return []
    found, attributes = [], driver.bindings().CUdevice_attribute
    for device in (driver.call("cuDeviceGet", n) for n in range(driver.call("cuDeviceGetCount"))):
        major, minor = (
            driver.call("cuDeviceGetAttribute", getattr(attributes, _CAPABILITY + part), device)
            for part in ("MAJOR", "MINOR")
        )
        name = driver.call("cuDeviceGetName", 256, device).partition(b"\0")[0]
        found.append(Gpu(name.decode(), 10 * major + minor))
    return found


def driver_version() -> str:
    """Such as `580.95.05 (CUDA 13.0)`. Not every system names the driver's own release."""
    number = driver.call("cuDriverGetVersion")
    cuda = f"CUDA {number // 1000}.{number % 1000 // 10}"
    return f"{_RELEASE.read_text().strip()} ({cuda})" if _RELEASE.is_file() else cuda


def driver_too_old(package: str) -> str | None:
    """Why the installed wheel of `tensorrt` or `tensorrt_rtx` cannot use this driver."""
    if not driver.starts():
        return None
    has = driver.call("cuDriverGetVersion") // 1000
    for major, release in _DRIVERS.items():
        if has < major and any(importlib.metadata.distributions(name=f"{package}_cu{major}_libs")):
            return (
                f"the installed {package} is for CUDA {major}, which needs driver {release} or "
                f"newer, and this one is {driver_version()}. Update the driver, or install "
                f"{package.replace('_', '-')}-cu{has} in its place"
            )
    return None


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
