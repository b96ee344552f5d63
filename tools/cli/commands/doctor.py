"""Show what is installed, what GPU is seen, which stages can run, and how to get the rest."""

import argparse
import importlib.util
import platform
from collections.abc import Sequence

from enginesmith.common.base.extras import install_line
from enginesmith.common.report.report import library_versions
from enginesmith.runtime import smoke
from enginesmith.tools.cli.summary import Lines
from enginesmith.trt import machine
from enginesmith.trt.options import BACKENDS, RTX_TARGETS


def execute(args: argparse.Namespace) -> Lines:
    if args.gpu:  # It needs the planner, which a broken installation may lack.
        from enginesmith.tools.cli.commands.doctor_gpu import tried_on_the_gpu

        return tried_on_the_gpu()
    libraries, gpus = library_versions(), machine.gpus()
    backends = {name: _backend(name, gpus) for name in BACKENDS[1:]}
    stages, driver = _stages(libraries), machine.driver_version() if gpus else None
    lines = [
        f"Python {platform.python_version()} on {platform.system()} {platform.machine()}",
        f"GPU: {', '.join(map(str, gpus)) or 'none is seen by CUDA'}",
        *([f"Driver: {driver}"] if driver else []),
        "Libraries: " + ", ".join(f"{name} {version}" for name, version in libraries.items()),
        "Back ends:",
        *(f"  {name}: {state}" for name, state in backends.items()),
        "Stages:",
        *(f"  {name}: {state}" for name, state in stages.items()),
    ]
    machine_facts = {"gpus": list(map(str, gpus)), "driver": driver, "libraries": libraries}
    return Lines(lines, machine_facts | {"backends": backends, "stages": stages})


def _backend(name: str, gpus: Sequence[machine.Gpu]) -> str:
    if not machine.is_installed(name):
        return f"not installed; {machine.how_to_get(name)}"
    package = {"rtx": "tensorrt_rtx", "tensorrt": "tensorrt"}.get(name)
    if package and (reason := machine.driver_too_old(package)):
        return f"unusable: {reason}"
    if name != "rtx":
        return "installed" if gpus else "installed, but it builds only on a GPU"
    runs = gpus and gpus[0].sm in RTX_TARGETS
    return "installed" if runs else "installed; it builds here, for other machines' GPUs"


def _extra(extra: str, module: str) -> str:
    remedy = f"no; run {install_line(extra)}, or use //models/imx:export"
    return "yes" if importlib.util.find_spec(module) else remedy


def _stages(libraries: dict[str, str]) -> dict[str, str]:
    """What needs ONNX Runtime or TensorRT is really tried."""
    works = smoke.stages()
    if sum(name.startswith("onnxruntime") for name in libraries) > 1:
        works["cpu"] = "no; onnxruntime and onnxruntime-gpu collide. Uninstall both, then add one"
    can_export = all(map(importlib.util.find_spec, ("torch", "onnxscript")))
    remedy = "no; run `pip install .` with Python 3.11 or newer"
    return {
        "export to ONNX": "yes" if can_export else remedy,
        "FP16 and its gate": works["cpu"],
        "ONNX on CUDA: its gate, load, run and bench": works["cuda"],
        "engine build": works["build"],
        "engine gate, run and bench": works["engine"],
        "IMX500 quantisation": _extra("imx", "model_compression_toolkit"),
        "YOLO checkpoints": _extra("yolo", "ultralytics"),
    }
