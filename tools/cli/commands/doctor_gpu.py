"""`doctor --gpu`: runs every path that needs a GPU, and says which held."""

import argparse
import functools
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import onnx

from enginesmith.common.base import progress
from enginesmith.common.base.errors import StageError
from enginesmith.common.precision.options import NARROW_FORMATS
from enginesmith.runtime import smoke
from enginesmith.runtime.building import build_set
from enginesmith.runtime.load import open_model
from enginesmith.runtime.timing import time_model, timed_inputs
from enginesmith.runtime.verification.checking import check_set
from enginesmith.runtime.verified import FileSet
from enginesmith.tools.cli.commands import convert
from enginesmith.tools.cli.parser import parser_for
from enginesmith.tools.cli.summary import Lines
from enginesmith.trt import machine
from enginesmith.trt.options import BACKENDS, RTX_DEFAULT_TARGETS, EngineOptions

_GRAPH = """<ir_version: 10, opset_import: ["": 21]>
layers (float[N,64] x) => (float[N,64] y) { p = MatMul(x, v)  r = Relu(p)  y = MatMul(r, w) }"""
_BUDGETS = {"fp16": 0.002, "bf16": 0.02, "int8": 0.05, "fp8": 0.1}  # A few steps of each
_FIRST_SM = {"bf16": 80, "fp8": 89}
_Path = Callable[[], None] | str  # Or why this machine does not have it


def tried_on_the_gpu() -> Lines:
    if not (gpus := machine.gpus()):
        raise StageError("--gpu needs a GPU, and none is seen by CUDA.")
    lines, results = [f"{gpus[0]}, driver {machine.driver_version()}"], {}
    with tempfile.TemporaryDirectory() as folder:
        for name, path in progress.track(list(_paths(gpus[0], Path(folder))), "Trying each path"):
            reason = path if isinstance(path, str) else smoke.failure(path)
            status = "not run" if reason is path else "failed" if reason else "held"
            results[name] = {"status": status, "reason": reason}
            lines.append(f"{status.upper():8} {name}" + (f" ({reason})" if reason else ""))
    statuses = [result["status"] for result in results.values()]
    lines.append(", ".join(f"{statuses.count(s)} {s}" for s in ("held", "failed", "not run")) + ".")
    return Lines(lines, {"gpu": lines[0], "paths": results}, int("failed" in statuses))


def _paths(gpu: machine.Gpu, folder: Path) -> Iterator[tuple[str, _Path]]:
    for backend in ("cuda", *BACKENDS[1:]):
        title = "ONNX Runtime" if backend == "cuda" else f"the {backend} back end"
        if backend != "cuda" and not machine.is_installed(backend):
            yield title, f"it is not installed; {machine.how_to_get(backend)}"
        elif backend == "rtx" and gpu.sm not in RTX_DEFAULT_TARGETS:
            yield title, "its engines are for other GPUs"
        else:
            yield from ((f"{title}: {name}", run) for name, run in smoke.ways_to_run(backend))
            for precision in NARROW_FORMATS if backend != "cuda" else ("fp16", "int8"):
                steps = "check, load and bench" if backend == "cuda" else "build, load and bench"
                name = f"{title}: {steps} of a set in {precision.upper()}"
                whole = functools.partial(_hand_over, folder / backend / precision, backend)
                yield name, "the GPU lacks it" if gpu.sm < _FIRST_SM.get(precision, 0) else whole


def _hand_over(folder: Path, backend: str) -> None:
    """The folder is named after its precision."""
    files = FileSet.whole_at(_small_set(folder, folder.name))
    if backend == "cuda":
        gates = check_set(files, (), "cuda", require_gpu=True).gates
        if failed := next((gate for gate in gates if gate.status == "failed"), None):
            raise StageError(failed.reason)
    else:
        build_set(files, EngineOptions(backend, require_gpu=True), ())  # type: ignore[arg-type]
    is_engine = backend != "cuda"
    with open_model(files.path, "cuda", backend if is_engine else "auto", (), is_engine) as model:
        time_model(model, timed_inputs(model, (), {}), warm_up=1, runs=2)


def _small_set(folder: Path, precision: str) -> Path:
    folder.mkdir(parents=True)
    graph, chance = onnx.parser.parse_model(_GRAPH), np.random.default_rng(0)
    for name in "vw":
        weight = chance.standard_normal((64, 64), np.float32) / 8
        graph.graph.initializer.append(onnx.numpy_helper.from_array(weight, name))
    onnx.save(graph, source := folder / "source.onnx")
    words = ["fp16"] if precision == "fp16" else ["quantize", f"--precision={precision}"]
    words += [str(source), "--random-samples=8", "--axis=N=1:4:8", f"--output={folder}/m.onnx"]
    words += [f"--budget={_BUDGETS[precision]}"]
    convert.execute(parser_for(words).parse_args(words, argparse.Namespace(command_line="")))
    return folder / "m.report.json"
