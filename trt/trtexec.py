"""Command lines for the system's `trtexec`, for machines such as Jetson that have no wheel."""

import re
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path

from enginesmith.common.base.errors import InputError, StageError
from enginesmith.common.base.processes import run_logged
from enginesmith.trt import machine
from enginesmith.trt.layers import layers_file
from enginesmith.trt.options import EngineOptions, Profile, Shape
from enginesmith.trt.profiles import spelled

_HARDWARE = {"ampere+": "ampere+", "same-compute-capability": "sameComputeCapability"}


def run(arguments: Sequence[str], folder: Path | None = None) -> subprocess.CompletedProcess[bytes]:
    program = machine.trtexec_path()
    if program is None:
        raise StageError(f"trtexec was not found. To get it, {machine.how_to_get('trtexec')}.")
    return run_logged([program, *arguments], cwd=folder)


def version() -> tuple[int, int, int]:
    """From the banner that every run prints, where 10.3.0 is `[TensorRT v100300]`."""
    found = re.search(rb"\[TensorRT v(\d+)\]", run(["--help"]).stdout)
    if not found:
        raise StageError(f"{machine.trtexec_path()} does not say which TensorRT it belongs to.")
    number = int(found[1])
    base = 10_000 if number >= 100_000 else 1000  # Before 10 the major version counted thousands.
    return number // base, number % base // 100, number % 100


def build_arguments(
    source: Path, target: Path, profiles: Sequence[Profile], options: EngineOptions
) -> list[str]:
    arguments = [f"--onnx={source}", f"--saveEngine={target}", "--stronglyTyped", "--skipInference"]
    for index, profile in enumerate(profiles):
        arguments.append(f"--profile={index}")
        for end, kind in enumerate(("min", "opt", "max")):
            shapes = {name: ends[end] for name, ends in profile.items()}
            arguments.append(f"--{kind}Shapes={shape_list(shapes)}")
    arguments += ["--profilingVerbosity=detailed", f"--exportLayerInfo={layers_file(target)}"]
    if not options.tf32:
        arguments.append("--noTF32")
    if options.workspace is not None:
        arguments.append(f"--memPoolSize=workspace:{options.workspace / 2**20:.6f}")  # MiB
    if options.optimization_level is not None:
        arguments.append(f"--builderOptimizationLevel={options.optimization_level}")
    if options.timing_cache:
        arguments.append(f"--timingCacheFile={options.timing_cache}")
    if options.version_compatible:
        arguments.append("--versionCompatible")
    if options.hardware_compatibility:
        arguments.append(
            f"--hardwareCompatibilityLevel={_HARDWARE[options.hardware_compatibility]}"
        )
    return arguments


def transfer_arguments(major: int, cuda_graph: bool) -> list[str]:
    """Copies and spin wait on, and a CUDA graph if asked. Version 11 flipped each default."""
    if major < 11:
        return ["--useSpinWait", *(["--useCudaGraph"] if cuda_graph else [])]
    return ["--includeDataTransfers", *(["--noCudaGraph"] if not cuda_graph else [])]


def shape_list(shapes: Mapping[str, Shape]) -> str:
    return named_list({name: spelled(shape) for name, shape in shapes.items()})


def named_list(values: Mapping[str, str]) -> str:
    for name in values:
        if "," in name or "'" in name:
            raise InputError(
                f"trtexec cannot spell the input name {name!r}. Use --backend tensorrt."
            )
    return ",".join(
        f"'{name}':{value}" if ":" in name else f"{name}:{value}" for name, value in values.items()
    )
