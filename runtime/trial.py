"""Tries what `doctor` is about to promise, on a graph of one product."""

import tempfile
from collections.abc import Callable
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
from enginesmith.trt.options import EngineOptions

_GRAPH = """<ir_version: 8, opset_import: ["": 17]>
square (float[8,8] x) => (float[8,8] y) { y = MatMul(x, x) }"""


def tried() -> dict[str, str]:
    """For `cpu`, `cuda`, `build` and `engine`: `yes`, or `no` and why."""
    with tempfile.TemporaryDirectory() as folder:
        graph, engine = Path(folder, "test.onnx"), Path(folder, "test.engine")
        onnx.save(onnx.parser.parse_model(_GRAPH), graph)
        contract = Contract.of(load_model(graph))
        found = {d: _verdict(lambda d=d: _run(open_graph(graph, d))) for d in ("cpu", "cuda")}  # type: ignore[misc]
        found["build"] = _verdict(
            lambda: f", with the {build_engine(graph, engine, EngineOptions()).backend} back end"
        )
        if not engine.exists():
            return found | {"engine": "no. No engine can be built to try it with."}
        return found | {"engine": _verdict(lambda: _run(open_engine(engine, graph=contract)))}


def _run(model: Model) -> str:
    with model:
        for number in (1, 2, 3):  # A later call replays the first as a CUDA graph.
            result: Any = model(x=np.full((8, 8), number, np.float32)).get("y")
            if not np.array_equal(result, np.full((8, 8), 8 * number**2)):
                raise StageError(f"{model.backend} gives a wrong result.")
    return ""


def _verdict(attempt: Callable[[], str]) -> str:
    try:
        return f"yes{attempt()}"
    except EnginesmithError as error:
        return "no. " + " ".join(str(error).removesuffix(" See `enginesmith doctor`.").split())
