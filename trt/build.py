"""ONNX to a strongly typed engine."""

import contextlib
import dataclasses
import errno
import logging
import os
import re
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path

import onnx_ir as ir

from enginesmith.common.base import ledger, progress
from enginesmith.common.base.errors import EnginesmithError, InputError, StageError
from enginesmith.common.gates.gate import Figure, Gate, verdict
from enginesmith.common.graph.files import (
    content_digest,
    input_specs,
    load_model,
    save_model,
    types_in,
)
from enginesmith.common.graph.passes.portable import buildable, portable
from enginesmith.common.report.kernels import KernelCount
from enginesmith.common.report.report import EngineFacts
from enginesmith.trt import layers, machine, polygraphy_backend, refusals, trtexec
from enginesmith.trt.capability import require_gpus_with, rtx_targets
from enginesmith.trt.counting import counted
from enginesmith.trt.differences import differences_in
from enginesmith.trt.engine_file import stamp
from enginesmith.trt.options import RTX_DEFAULT_TARGETS, EngineOptions, Shape
from enginesmith.trt.profiles import resolve_profiles, with_values

_log = logging.getLogger(__name__)
_OLDEST = (10, 3)  # JetPack 6.2's; older ones lack parts of strong typing.
_MEGABYTE = 1e6


def backend_for(options: EngineOptions) -> str:
    """The back end that will build, once it is known to have every option given."""
    if options.backend != "auto":
        options.require_supported_by(options.backend)
    backend = machine.choose_backend(options.backend)
    if backend == "tensorrt" and (reason := machine.driver_too_old(backend)):
        raise StageError(f"No engine can be built: {reason}.")
    options.require_supported_by(backend)
    if cache := options.timing_cache:
        if not cache.parent.is_dir():
            raise InputError(f"The folder of the timing cache {cache} does not exist.")
        ledger.require_no_input(cache)
    return backend


def build_engine(source: Path, target: Path, options: EngineOptions) -> EngineFacts:
    backend, model = backend_for(options), load_model(source)
    require_gpus_with(types := types_in(model), backend, options)
    if backend == "rtx" and (targets := rtx_targets(types, options)) != RTX_DEFAULT_TARGETS:
        options = dataclasses.replace(options, rtx_targets=targets)
    profiles = resolve_profiles(input_specs(model), model.metadata_props, options)
    edition = _edition(backend)
    digest, ranges = content_digest(model), with_values(profiles, input_specs(model), options)
    task = progress.task(f"Building the engine with {edition} ({backend} back end)")
    with task, _readable_by(backend, source, model, target.parent) as graph:
        if backend == "trtexec":
            _require_recent(trtexec.version())
            done = trtexec.run(trtexec.build_arguments(graph, target, ranges, options))
        else:
            job = graph, target, ranges, options, stamp(digest)
            done = polygraphy_backend.build(backend, *job)
    log = done.stdout.decode(errors="replace")
    listed = _layers(log, layers.layers_file(target))
    log = re.sub(r"(?m)^\[X\] .*\n(?: .*\n)*", "", log)  # The thousands of VERBOSE lines
    _log.debug("%s", log)
    _require_values(log)
    if done.returncode or not target.is_file() or not target.stat().st_size:
        _require_written(log)
        cause = refusals.explain(log, model)
        if backend != "rtx" and not machine.gpus():
            cause += "\nIt builds only on a GPU, and none is seen."
        raise StageError(f"{edition} cannot build {source.name}: {cause}")
    version = re.search(r"TensorRT version: (\d+(?:\.\d+)*)", log)
    if version and backend == "tensorrt":
        _require_recent(tuple(map(int, version[1].split("."))))
    is_counted = polygraphy_backend.UNCOUNTED not in log
    return EngineFacts(
        backend=backend,
        product=edition,
        version=version[1] if version else "unknown",
        runs_on=_runs_on(backend, options),
        weight_bytes=_logged_bytes(log, "Weights"),
        activation_bytes=_logged_bytes(log, "Activation") if is_counted else None,
        profiles=[{name: list(map(list, ends)) for name, ends in p.items()} for p in profiles],
        tf32=options.tf32,
        graph=digest,
        version_compatible=options.version_compatible,
        kernels=counted(listed, model),
    )


def require_parsed(source: Path, options: EngineOptions, narrows: bool, way_on: str) -> None:
    """Asks the parser at once about a graph with a doubtful node. It `narrows` before its build."""
    backend, model = backend_for(options), load_model(source)
    if not (doubts := list(refusals.doubts(model, narrows))):
        return
    if backend == "trtexec":  # It cannot parse without building, so its version's limits decide.
        known = differences_in(model, trtexec.version())
        problem = next((d.sentence(node) for d, node in known if node in doubts), "")
    else:
        with _readable_by(backend, source, model, source.parent) as graph:
            done = polygraphy_backend.build(backend, graph, None, (), options, "")
        log = done.stdout.decode(errors="replace") if done.returncode else ""
        is_refused = any(node in doubts for node in refusals.refused(log, model))
        problem = refusals.explain(log, model) if is_refused else ""
    if problem:
        raise StageError(f"{_edition(backend)} cannot build {source.name}: {problem}\n{way_on}")


def _edition(backend: str) -> str:
    return "TensorRT-RTX" if backend == "rtx" else "TensorRT"


def kernels_of(graph: Path, shapes: Mapping[str, Shape]) -> KernelCount | None:
    """Those that TensorRT-RTX makes of a graph at these shapes, with no GPU; None if it cannot."""
    specs = input_specs(load_model(graph))
    profile = {n: (shapes[n],) * 3 for n, spec in specs.items() if spec.shape != shapes[n]}
    with contextlib.suppress(EnginesmithError), tempfile.TemporaryDirectory() as folder:
        options = EngineOptions("rtx", (profile,) if profile else ())
        return build_engine(graph, Path(folder, "counted.engine"), options).kernels
    return None


def _layers(log: str, file: Path) -> list[layers.Layer]:
    if not file.exists():
        return layers.from_log(log)
    text = file.read_text(encoding="utf-8", errors="replace")
    file.unlink()
    return layers.from_inspector(text)


@contextlib.contextmanager
def _readable_by(backend: str, source: Path, model: ir.Model, folder: Path) -> Iterator[Path]:
    """The graph, or a copy in forms that this back end reads rightly."""
    is_respelled = (buildable if backend == "rtx" else portable)(model).modified
    for difference, node in differences_in(model) if backend != "rtx" else ():
        if difference.misread_as:
            raise StageError(f"No engine was built from {source.name}. {difference.sentence(node)}")
    if not is_respelled:
        yield source
        return
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        yield save_model(model, Path(scratch, source.name))[-1]


def _require_values(log: str) -> None:
    """trtexec says so in the same words, and then goes on with a value of 1."""
    if found := re.search(rf"{polygraphy_backend.NO_VALUES} (.+?)(?:, but no shapes|$)", log, re.M):
        name = found[1].strip()
        raise InputError(
            f"The values of the input {name!r} decide a size, so an engine needs their range. Give "
            f"it as in --min-shapes {name}:0 --opt-shapes {name}:4 --max-shapes {name}:60."
        )
    if found := re.search(rf"{polygraphy_backend.NO_SIZE} (.+)", log):
        raise InputError(
            f"The input {found[1]!r} has a fixed shape, and its values decide no size."
        )


def _require_written(log: str) -> None:
    """The graph is not at fault if the engine was built and found no room."""
    for number in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
        if f"[Errno {number}]" in log:
            raise OSError(number, os.strerror(number))
    if "Saving engine to file failed" in log:
        raise OSError(0, "trtexec cannot save the engine; is the disk full?")


def memory_gate(engine: EngineFacts, limit: int) -> Gate:
    """Needs no GPU, since the builder states both figures."""
    name, compares = "memory", "the engine's weights and activations against --max-memory"
    if engine.weight_bytes is None or engine.activation_bytes is None:
        return Gate(name, compares, "failed", reason="the builder cannot tell all of its memory")
    total = engine.weight_bytes + engine.activation_bytes
    return verdict(name, compares, (Figure("memory", total / _MEGABYTE, limit / _MEGABYTE, "MB"),))


def _require_recent(version: tuple[int, ...]) -> None:
    if version < _OLDEST:
        found, oldest = (".".join(map(str, v)) for v in (version, _OLDEST))
        raise StageError(f"TensorRT {found} was found, and {oldest} or newer is needed.")


def _logged_bytes(log: str, kind: str) -> int | None:
    """The figure is logged for each profile, and one context needs the largest."""
    return max(map(int, re.findall(rf"Total {kind} Memory: (\d+)", log)), default=None)


def _runs_on(backend: str, options: EngineOptions) -> str:
    if backend == "rtx":
        targets = ", ".join(map(str, options.rtx_targets or RTX_DEFAULT_TARGETS))
        return f"GPUs of SM {targets} under TensorRT-RTX (not full TensorRT, H100 or Jetson)"
    built_on = next(map(str, machine.gpus()), "the GPU that built it")
    where = {
        None: built_on,
        "ampere+": "Ampere and newer GPUs",
        "same-compute-capability": f"GPUs of the compute capability of {built_on}",
    }[options.hardware_compatibility]
    versions = "this or a later version" if options.version_compatible else "this version"
    return f"{where}, under {versions} of TensorRT"
