"""Opens one graph or one engine on a device."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from enginesmith.common.base.errors import InputError, StageError
from enginesmith.common.graph.contract import Contract
from enginesmith.common.graph.files import load_model, weight_bytes
from enginesmith.common.graph.prepare import prepare
from enginesmith.common.precision.options import export_stem
from enginesmith.common.runners.choose import is_narrow, runner_for
from enginesmith.common.runners.onnx_runtime import OnnxRuntime
from enginesmith.runtime.gpu.cuda_provider import CudaProvider
from enginesmith.runtime.gpu.engine import Engine
from enginesmith.runtime.gpu.trtexec import Trtexec
from enginesmith.runtime.kinds import IMX_KEY, Kind
from enginesmith.runtime.model import Model
from enginesmith.runtime.session import OnCpu, Session
from enginesmith.trt import machine
from enginesmith.trt.engine_file import read_engine_file, report_of, reported_profiles, why_not_here
from enginesmith.trt.options import Profile

EMULATION = "the emulation"
_LARGE = 10**9  # Bytes of weights. From here the peak of memory matters more than an arena's speed.


def open_graph(path: Path, device: str, kinds: Sequence[Kind] = ()) -> Model:
    """A CPU runs a narrow graph as its gate did, by the emulation."""
    model = load_model(path)
    contract, metadata = Contract.of(model), dict(model.metadata_props)
    session: Session
    if IMX_KEY in metadata:
        simulation = next(filter(None, (kind.simulation for kind in kinds)), None)
        if device != "cpu" or simulation is None:
            raise InputError(f"{path.name} is for the IMX500, which only the CPU simulates.")
        run = simulation(path)  # Plain ONNX Runtime does not know Sony's operators.
        session = OnCpu(
            lambda inputs: dict(zip(contract.outputs, run(inputs).values(), strict=True)),
            "the simulation of the IMX500",
        )
    elif device == "cuda":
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
    """`graph` names the axes, which an engine does not. `profiles` are for trtexec."""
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
    graph = graph or _contract_beside(path)
    if machine.choose_backend(backend) == "trtexec":
        outputs = list(graph.outputs) if graph else []
        return Model(path, Trtexec(file, profiles or reported_profiles(path), outputs), graph)
    engine = Engine(file)
    own = Contract(engine.inputs, engine.outputs)
    return Model(path, engine, _with_names(own, graph) if graph else own)


def _with_names(own: Contract, graph: Contract) -> Contract:
    """The engine's tensors, with the graph's axes if it is of that graph."""
    if own.inputs.keys() != graph.inputs.keys() or own.outputs.keys() != graph.outputs.keys():
        return own
    if not all(spec.is_within(graph.inputs[name]) for name, spec in own.inputs.items()):
        return own
    inputs = {n: replace(spec, shape=graph.inputs[n].shape) for n, spec in own.inputs.items()}
    outputs = {n: replace(spec, shape=graph.outputs[n].shape) for n, spec in own.outputs.items()}
    return replace(graph, inputs=inputs, outputs=outputs)


def _contract_beside(engine: Path) -> Contract | None:
    if (report := report_of(engine)) and report.contract:
        return report.narrow_contract()
    graphs = (engine.with_name(f"{stem}.onnx") for stem in (engine.stem, export_stem(engine.stem)))
    graph = next(filter(Path.is_file, graphs), None)
    return Contract.of(load_model(graph)) if graph else None
