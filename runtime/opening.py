"""Opens one graph or one engine on a device."""

import importlib
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from enginesmith.common.base.errors import InputError, StageError
from enginesmith.common.graph.contract import Contract
from enginesmith.common.graph.files import load_model, weight_bytes
from enginesmith.common.graph.prepare import prepare
from enginesmith.common.runners.choose import is_narrow, runner_for
from enginesmith.common.runners.onnx_runtime import OnnxRuntime
from enginesmith.runtime.cuda_provider import CudaProvider
from enginesmith.runtime.engine import Engine
from enginesmith.runtime.kinds import IMX_KEY, beside
from enginesmith.runtime.model import Model
from enginesmith.runtime.session import OnCpu, Session
from enginesmith.runtime.trtexec import Trtexec
from enginesmith.trt import machine
from enginesmith.trt.engine_file import read_engine_file, report_of, reported_profiles, why_not_here
from enginesmith.trt.options import Profile

EMULATION = "the emulation"
_LARGE = 10**9  # Bytes of weights. From here the peak of memory matters more than an arena's speed.


def open_graph(path: Path, device: str) -> Model:
    """A CPU runs a narrow graph as its gate did, by the emulation."""
    model = load_model(path)
    contract, metadata = Contract.of(model), dict(model.metadata_props)
    session: Session
    if IMX_KEY in metadata:
        if device != "cpu":
            raise InputError(f"{path.name} is for the IMX500, which only the CPU simulates.")
        return importlib.import_module("enginesmith.models.imx.predict").opened(
            path, contract, metadata
        )
    if device == "cuda":
        session = CudaProvider(path, model)
    elif is_narrow(model):
        session = OnCpu(runner_for(prepare(model)), EMULATION)
    else:
        is_small = weight_bytes(model) < _LARGE
        del model
        session = OnCpu(OnnxRuntime(path, arena=is_small))
    return Model(path, session, contract, metadata)


def open_engine(
    path: Path,
    backend: str = "auto",
    graph: Contract | None = None,
    profiles: Sequence[Profile] = (),
) -> Model:
    """`graph` and `profiles` tell trtexec what the Python API reads from the engine itself."""
    file = read_engine_file(path)
    if backend != "auto" and (backend == "rtx") != file.is_rtx:
        raise InputError(
            f"The {backend} back end cannot load {file}. Rebuild it with that back end."
        )
    if backend != "trtexec" and (reason := why_not_here(path)):
        raise StageError(f"Cannot run {file}: {reason}. See `enginesmith doctor`.")
    if backend == "auto":
        has_only_trtexec = not machine.is_installed("tensorrt") and machine.trtexec_path()
        backend = "rtx" if file.is_rtx else "trtexec" if has_only_trtexec else "tensorrt"
    if machine.choose_backend(backend) == "trtexec":
        # An engine's profiles are its own claim, so the graph's ranges do not bind it.
        graph = replace(graph, axes={}) if (graph := graph or _contract_beside(path)) else None
        outputs = list(graph.outputs) if graph else []
        return Model(path, Trtexec(file, profiles or reported_profiles(path), outputs), graph)
    engine = Engine(file)
    return Model(path, engine, Contract(engine.inputs or {}, engine.outputs or {}))


def _contract_beside(engine: Path) -> Contract | None:
    if (report := report_of(engine)) and report.contract:
        return report.narrow_contract()
    graph = beside(engine, ".onnx")
    return Contract.of(load_model(graph)) if graph else None
