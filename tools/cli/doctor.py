"""Show what is installed, what GPU is seen, which stages can run, and how to get the rest."""

import argparse
import importlib.util
import platform
from collections.abc import Sequence

from enginesmith.common.base.errors import StageError
from enginesmith.common.base.extras import install_line
from enginesmith.tools.cli import flags
from enginesmith.tools.cli.summary import Lines
from enginesmith.trt import machine
from enginesmith.trt.options import RTX_TARGETS


def add_arguments(parser: argparse.ArgumentParser, _argv: Sequence[str]) -> None:
    flags.add_common(parser)


def execute(_args: argparse.Namespace) -> Lines:
    from enginesmith.common.report.report import library_versions

    libraries, gpus = library_versions(), machine.gpus()
    backends = {name: _backend(name, gpus) for name in machine.HOW_TO_GET}
    stages = _stages(libraries, gpus)
    lines = [
        f"Python {platform.python_version()} on {platform.system()} {platform.machine()}",
        f"GPU: {', '.join(map(str, gpus)) or 'none is seen by CUDA'}",
        "Libraries: " + ", ".join(f"{name} {version}" for name, version in libraries.items()),
        "Back ends:",
        *(f"  {name}: {state}" for name, state in backends.items()),
        "Stages:",
        *(f"  {name}: {state}" for name, state in stages.items()),
    ]
    data = {
        "gpus": list(map(str, gpus)),
        "libraries": libraries,
        "backends": backends,
        "stages": stages,
    }
    return Lines(lines, data)


def _backend(name: str, gpus: Sequence[machine.Gpu]) -> str:
    if not machine.is_installed(name):
        return f"not installed; {machine.HOW_TO_GET[name]}"
    if name != "rtx":
        return "installed" if gpus else "installed, but it builds only on a GPU"
    runs = gpus and gpus[0].sm in RTX_TARGETS
    return "installed" if runs else "installed; it builds here, for other machines' GPUs"


def _extra(extra: str, module: str) -> str:
    remedy = f"no; run {install_line(extra)}, or use //models/imx:export"
    return "yes" if importlib.util.find_spec(module) else remedy


def _stages(libraries: dict[str, str], gpus: Sequence[machine.Gpu]) -> dict[str, str]:
    try:
        backend = machine.choose_backend("auto")
        engine = f"yes, with the {backend} back end"
    except StageError as error:
        backend, engine = "", f"no. {error}"
    if not gpus:
        on_gpu = "no; it needs an NVIDIA GPU and its driver, and is reported as not run"
    elif not backend or (backend == "rtx" and gpus[0].sm not in RTX_TARGETS):
        on_gpu = f"no; this GPU needs full TensorRT: {machine.HOW_TO_GET['tensorrt']}"
    else:
        on_gpu = "yes"
    runtimes = [name for name in libraries if name.startswith("onnxruntime")]
    clash = "no; onnxruntime and onnxruntime-gpu collide. `pip uninstall` both, and install one"
    return {
        "export to ONNX": "yes" if importlib.util.find_spec("torch") else "no; `pip install torch`",
        "FP16 and its gate": {0: "no; `pip install onnxruntime`", 1: "yes"}.get(
            len(runtimes), clash
        ),
        "engine build": engine,
        "engine gate, run and bench": on_gpu,
        "IMX500 quantisation": _extra("imx", "model_compression_toolkit"),
        "YOLO checkpoints": _extra("yolo", "ultralytics"),
    }
