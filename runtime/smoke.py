"""Tries each way of running a file on small graphs, whose results NumPy knows, for `doctor`."""

import functools
import importlib.util
import tempfile
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from enginesmith.common.base.errors import EnginesmithError, StageError
from enginesmith.common.graph.contract import Contract
from enginesmith.common.graph.files import load_model
from enginesmith.runtime.model import Model
from enginesmith.runtime.opening import open_engine, open_graph
from enginesmith.trt import machine
from enginesmith.trt.build import build_engine
from enginesmith.trt.options import EngineOptions, Profile

_CALLS, _THREADS = 5, 8  # A CUDA graph is replayed from the fourth call at the latest.


@dataclass(frozen=True)
class _Graph:
    """Its inputs and its result `y` differ from call to call, so that a stale value shows."""

    text: str
    call: Callable[[int], tuple[Mapping[str, np.ndarray], np.ndarray]]
    profiles: tuple[Profile, ...] = ()


def _x(number: int, rows: int = 8) -> np.ndarray:
    return ((np.arange(rows * 8).reshape(rows, 8) + number) % 7 - 3).astype(np.float32)


_FIXED = _Graph(
    "(float[8,8] x) => (float[8,8] y) { y = MatMul(x, x) }", lambda n: ({"x": _x(n)}, _x(n) @ _x(n))
)
_GRAPHS = {
    "fixed shapes, call after call": _FIXED,
    "dynamic shapes, in two profiles": _Graph(
        "(float[N,8] x) => (float[N,8] y) { y = Add(x, x) }",
        lambda n: ({"x": _x(n, 1 + 3 * n % 8)}, 2 * _x(n, 1 + 3 * n % 8)),
        ({"x": ((1, 8), (2, 8), (3, 8))}, {"x": ((4, 8), (4, 8), (8, 8))}),
    ),
    "an input that is read on the host": _Graph(
        """(float[8,8] x, int64[1] start) => (float[2,8] y) <int64[1] two = {2}> {
        end = Add(start, two)  y = Slice(x, start, end) }""",
        lambda n: ({"x": _x(0), "start": np.array([n])}, _x(0)[n : n + 2]),
        ({"start": ((0,), (1,), (6,))},),
    ),
    "a shape that follows from values": _Graph(
        "(float[8,8] x) => (int64[2,N] y) { r = Relu(x)  y = NonZero(r) }",
        lambda n: ({"x": _x(n)}, np.array(np.nonzero(_x(n) > 0))),
    ),
}


def stages() -> dict[str, str]:
    """For `cpu`, `cuda`, `build` and `engine`: `yes`, or `no` and why."""
    with tempfile.TemporaryDirectory() as folder:
        path, engine = _saved(_FIXED, folder), Path(folder, "test.engine")
        contract = Contract.of(load_model(path))
        reasons = {
            "cpu": failure(lambda: _in_turn(open_graph(path, "cpu"))),
            "cuda": failure(lambda: _in_turn(open_graph(path, "cuda"))),
            "build": failure(lambda: build_engine(path, engine, EngineOptions())),
            "engine": "No engine can be built to try it with.",
        }
        if engine.exists():
            reasons["engine"] = failure(lambda: _in_turn(open_engine(engine, graph=contract)))
    answers = {name: f"no. {reason}" if reason else "yes" for name, reason in reasons.items()}
    if not reasons["build"]:
        answers["build"] += f", with the {machine.choose_backend('auto')} back end"
    return answers


def ways_to_run(backend: str) -> Iterator[tuple[str, Callable[[], None]]]:
    """Each with its name. `backend` is a TensorRT's, or `cuda` for ONNX Runtime."""

    def attempt(graph: _Graph, use: Callable[[Model], None]) -> None:
        with tempfile.TemporaryDirectory() as folder:
            path, engine = _saved(graph, folder), Path(folder, "test.engine")
            if backend == "cuda":
                return use(open_graph(path, "cuda"))
            build_engine(path, engine, EngineOptions(backend, graph.profiles))  # type: ignore[arg-type]
            of_shapes = [profile for profile in graph.profiles if "x" in profile]
            return use(open_engine(engine, backend, profiles=of_shapes))

    for name, graph in _GRAPHS.items():
        yield name, functools.partial(attempt, graph, functools.partial(_in_turn, graph=graph))
    if backend != "trtexec":  # Each of its calls is a process.
        yield "calls from several threads", functools.partial(attempt, _FIXED, _at_once)
        torch = importlib.util.find_spec("torch") and importlib.import_module("torch")
        if torch and torch.cuda.is_available():
            yield "PyTorch's tensors on the GPU", functools.partial(attempt, _FIXED, _with_pytorch)


def failure(attempt: Callable[[], object]) -> str:
    """Why it fails. Empty if it does not."""
    try:
        attempt()
    except Exception as error:  # One path's fault must not hide how the others fare.
        cause = str(error) if isinstance(error, EnginesmithError) else repr(error)
        return " ".join(cause.removesuffix(" See `enginesmith doctor`.").split())
    return ""


def _saved(graph: _Graph, folder: str) -> Path:
    text = f'<ir_version: 8, opset_import: ["": 17]> test {graph.text}'
    onnx.save(onnx.parser.parse_model(text), path := Path(folder, "test.onnx"))
    return path


def _in_turn(model: Model, graph: _Graph = _FIXED) -> None:
    for inputs, wanted in map(graph.call, range(_CALLS)):
        _require(model, model(inputs).get("y"), wanted)


def _at_once(model: Model) -> None:
    with ThreadPoolExecutor(_THREADS) as pool:
        list(pool.map(_in_turn, [model] * _THREADS))


def _with_pytorch(model: Model) -> None:
    """On a stream of its own, which neither side may run ahead of."""
    torch = importlib.import_module("torch")
    with torch.cuda.stream(torch.cuda.Stream()):
        for inputs, wanted in map(_FIXED.call, range(_CALLS)):
            found = torch.from_dlpack(model(x=torch.tensor(inputs["x"]).cuda() * 2)["y"])
            _require(model, (found / 4).cpu().numpy(), wanted)


def _require(model: Model, found: Any, wanted: np.ndarray) -> None:
    if not np.array_equal(found, wanted):
        raise StageError(f"{model.backend} gives a wrong result.")
