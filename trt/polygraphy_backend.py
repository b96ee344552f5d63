"""Builds engines through Polygraphy, with full TensorRT or with TensorRT-RTX.

A build is a process of its own: Polygraphy binds to one TensorRT for good, TensorRT writes to the
terminal, and a crash inside it must not take the run's error message with it. That process starts
for every build, so this module imports no library, not even pydantic through `options`.
"""

from __future__ import annotations

import os
import pickle
import subprocess
import sys
import types
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from enginesmith.common.base.errors import StageError
from enginesmith.common.base.processes import run_logged
from enginesmith.trt.layers import layers_file

if TYPE_CHECKING:
    from enginesmith.trt.options import EngineOptions, Profile

# Python would look for modules in the user's folder first.
_BUILDER = f"import sys; sys.path = [*filter(None, sys.path)]; import {__name__} as m; m.main()"
# Lines of the log
UNCOUNTED = "Some of the engine's memory is known only while it runs."
NO_VALUES, NO_SIZE = "Dynamic dimensions required for input:", "Not a shape tensor:"
_HARDWARE = {"ampere+": "AMPERE_PLUS", "same-compute-capability": "SAME_COMPUTE_CAPABILITY"}


def build(
    backend: str,
    source: Path,
    target: Path | None,
    profiles: Sequence[Profile],
    options: EngineOptions,
    name: str,
) -> subprocess.CompletedProcess[bytes]:
    """The finished process; its standard output is the log. With no `target` it only parses."""
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    environment["POLYGRAPHY_USE_TENSORRT_RTX"] = str(int(backend == "rtx"))
    job = pickle.dumps((source, target, profiles, types.SimpleNamespace(**vars(options)), name))
    return run_logged([sys.executable, "-c", _BUILDER], job, env=environment)


def configuration(trt: Any, profiles: Sequence[Profile], options: EngineOptions) -> dict[str, Any]:
    """The arguments of Polygraphy's CreateConfig."""
    from polygraphy.backend.trt import Profile as PolygraphyProfile

    ranges = [PolygraphyProfile() for _ in profiles]
    for made, profile in zip(ranges, profiles, strict=True):
        for name, shapes in profile.items():
            made.add(name, *shapes)
    level = options.hardware_compatibility
    if level and not hasattr(trt.HardwareCompatibilityLevel, _HARDWARE[level]):
        raise StageError(f"{level} needs TensorRT 10.9, and this is {trt.__version__}.")
    return {
        "profiles": ranges or None,
        "tf32": options.tf32,
        "profiling_verbosity": trt.ProfilingVerbosity.DETAILED,
        "memory_pool_limits": options.workspace
        and {trt.MemoryPoolType.WORKSPACE: options.workspace},
        "builder_optimization_level": options.optimization_level,
        "load_timing_cache": options.timing_cache and str(options.timing_cache),
        "version_compatible": options.version_compatible,
        "hardware_compatibility_level": level
        and getattr(trt.HardwareCompatibilityLevel, _HARDWARE[level]),
    }


def _build_here(
    source: Path,
    target: Path | None,
    profiles: Sequence[Profile],
    options: EngineOptions,
    name: str,
) -> None:
    from polygraphy.backend import trt as loaders
    from polygraphy.logger import G_LOGGER
    from polygraphy.mod.trt_importer import lazy_import_trt

    trt = lazy_import_trt()
    # TensorRT's INFO lines give the engine's memory, and RTX's VERBOSE ones its layers.
    G_LOGGER.module_severity = G_LOGGER.VERBOSE
    print(f"TensorRT version: {trt.__version__}", flush=True)
    builder, network, parser = loaders.network_from_onnx_path(str(source), strongly_typed=True)
    if target is None:
        return
    network.name = name
    _require_values(network, profiles)
    config = loaders.create_config(builder, network, **configuration(trt, profiles, options))
    if options.rtx_targets:
        config.num_compute_capabilities = len(options.rtx_targets)
        for index, sm in enumerate(options.rtx_targets):
            if not config.set_compute_capability(getattr(trt.ComputeCapability, f"SM{sm}"), index):
                sys.exit(f"[E] TensorRT-RTX refuses the target SM {sm}")
    cache = options.timing_cache and str(options.timing_cache)
    is_rtx = hasattr(trt, "ComputeCapability")
    with G_LOGGER.verbosity(G_LOGGER.EXTRA_VERBOSE if is_rtx else G_LOGGER.VERBOSE):
        engine = loaders.engine_bytes_from_network((builder, network, parser), config, cache)
    target.write_bytes(engine)
    if not is_rtx:
        inspector = (loaded := loaders.engine_from_bytes(engine)).create_engine_inspector()
        listed = inspector.get_engine_information(trt.LayerInformationFormat.JSON)
        layers_file(target).write_text(listed, encoding="utf-8")
        del inspector, loaded
    is_dynamic = any(ends[0] != ends[2] for profile in profiles for ends in profile.values())
    if is_dynamic and hasattr(trt.BuilderFlag, "REQUIRE_USER_ALLOCATION"):
        # For wide ranges RTX allocates while it runs, and counts that only under this flag. The
        # engine is kept without it, so that it takes the most only when it is given the most.
        del engine
        config.set_flag(trt.BuilderFlag.REQUIRE_USER_ALLOCATION)
        if builder.build_serialized_network(network, config) is None:
            print(UNCOUNTED)


def _require_values(network: Any, profiles: Sequence[Profile]) -> None:
    """Polygraphy would fix at 1 the values of an input that is used as a size."""
    for tensor in map(network.get_input, range(network.num_inputs)):
        given = [profile.get(tensor.name) for profile in profiles or [{}]]
        if tensor.is_shape_tensor and not all(given):
            sys.exit(f"{NO_VALUES} {tensor.name}")
        is_fixed = not tensor.is_shape_tensor and min(tensor.shape, default=0) >= 0
        if is_fixed and any(end != tuple(tensor.shape) for ends in given for end in ends or ()):
            sys.exit(f"{NO_SIZE} {tensor.name}")


def main() -> None:
    try:
        _build_here(*pickle.load(sys.stdin.buffer))
    except StageError as error:
        sys.exit(f"[E] {error}")
