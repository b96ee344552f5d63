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


def tried() -> dict[str, str]:
    """For `cpu`, `cuda`, `build` and `engine`: `yes`, or `no` and why."""
    with tempfile.TemporaryDirectory() as folder:
        path, engine = _saved(_FIXED, folder), Path(folder, "test.engine")
        found = {d: verdict(lambda d=d: _in_turn(open_graph(path, d))) for d in ("cpu", "cuda")}  # type: ignore[misc]
        found["build"] = verdict(
            lambda: f", with the {build_engine(path, engine, EngineOptions()).backend} back end"
        )
        if not engine.exists():
            return found | {"engine": "no. No engine can be built to try it with."}
        contract = Contract.of(load_model(path))
        return found | {"engine": verdict(lambda: _in_turn(open_engine(engine, graph=contract)))}


def ways_to_run(backend: str) -> Iterator[tuple[str, Callable[[], str]]]:
    """Each with its name. `backend` is a TensorRT's, or `cuda` for ONNX Runtime."""

    def attempt(graph: _Graph, use: Callable[[Model], str]) -> str:
        with tempfile.TemporaryDirectory() as folder:
            path, engine = _saved(graph, folder), Path(folder, "test.engine")
            if backend == "cuda":
                return use(open_graph(path, "cuda"))
            build_engine(path, engine, EngineOptions(backend, graph.profiles))  # type: ignore[arg-type]
            profiles = [{n: ends for n, ends in p.items() if n == "x"} for p in graph.profiles]
            return use(open_engine(engine, backend, profiles=[*filter(None, profiles)]))

    for name, graph in _GRAPHS.items():
        yield name, functools.partial(attempt, graph, functools.partial(_in_turn, graph=graph))
    if backend != "trtexec":  # Each of its calls is a process.
        yield "calls from several threads", functools.partial(attempt, _FIXED, _at_once)
        if (
            importlib.util.find_spec("torch")
            and importlib.import_module("torch").cuda.is_available()
        ):
            yield "PyTorch's tensors on the GPU", functools.partial(attempt, _FIXED, _with_pytorch)


def verdict(attempt: Callable[[], str]) -> str:
    try:
        return f"yes{attempt()}"
    except Exception as error:  # One path's fault must not hide how the others fare.
        cause = str(error) if isinstance(error, EnginesmithError) else repr(error)
        return "no. " + " ".join(cause.removesuffix(" See `enginesmith doctor`.").split())


def _saved(graph: _Graph, folder: str) -> Path:
    text = f'<ir_version: 8, opset_import: ["": 17]> test {graph.text}'
    onnx.save(onnx.parser.parse_model(text), path := Path(folder, "test.onnx"))
    return path


def _in_turn(model: Model, graph: _Graph = _FIXED) -> str:
    for inputs, wanted in map(graph.call, range(_CALLS)):
        _require(model, model(inputs).get("y"), wanted)
    return ""


def _at_once(model: Model) -> str:
    with ThreadPoolExecutor(_THREADS) as pool:
        list(pool.map(_in_turn, [model] * _THREADS))
    return ""


def _with_pytorch(model: Model) -> str:
    """On a stream of its own, which neither side may run ahead of."""
    torch = importlib.import_module("torch")
    with torch.cuda.stream(torch.cuda.Stream()):
        for inputs, wanted in map(_FIXED.call, range(_CALLS)):
            found = torch.from_dlpack(model(x=torch.tensor(inputs["x"]).cuda() * 2)["y"])
            _require(model, (found / 4).cpu().numpy(), wanted)
    return ""


def _require(model: Model, found: Any, wanted: np.ndarray) -> None:
    if not np.array_equal(found, wanted):
        raise StageError(f"{model.backend} gives a wrong result.")
