"""Writes a Triton model repository from a report's files."""

import re
from dataclasses import dataclass, replace
from pathlib import Path

from enginesmith.common.base import ledger
from enginesmith.common.base.errors import InputError
from enginesmith.common.graph.files import load_model
from enginesmith.runtime.gpu.cuda_provider import Settings
from enginesmith.runtime.kinds import IMX_KEY
from enginesmith.runtime.triton.batching import largest_batch
from enginesmith.runtime.triton.config import Served
from enginesmith.runtime.triton.repository import write_version
from enginesmith.runtime.verified import FileSet
from enginesmith.trt.engine_file import read_engine_file

_ANY_VERSION = "--backend-config=tensorrt,version-compatible=true"
_REPORT = ".report.json"  # The Python back end looks for it.
_PYTHON_MODEL = "from enginesmith.runtime.triton.server import TritonPythonModel\n"


@dataclass(frozen=True)
class BundleOptions:
    name: str | None = None  # By default the report's stem
    backend: str = "auto"
    device: str | None = None
    version: int = 1


def write_bundle(
    report: Path, repository: Path, options: BundleOptions
) -> tuple[Served, list[str]]:
    """Writes `NAME/config.pbtxt`, and the set less its samples into `NAME/VERSION`."""
    files = FileSet.read(report)
    files.require_unchanged(file for file in files.files if file not in files.named("samples"))
    if files.report.graphs or (files.report.precision and files.report.precision.fp16_tensors):
        raise InputError(
            f"{report} is of a model that needs a loop around its graphs, and a bundle serves one "
            "call of one graph. Use enginesmith.load, or TensorRT-LLM to serve generation."
        )
    ledger.enter_inputs(report, *files.files)
    stem = re.sub(r"(\.(engine|plan|trt))?\.report$", "", files.path.stem, flags=re.I)
    name = options.name or re.sub(r"[^\w.-]", "_", stem, flags=re.A)
    if not re.fullmatch(r"\w[\w.-]*", name, re.ASCII) or options.version < 1:
        raise InputError(
            f"A model's name is letters, digits and _.-, not {name!r}; its version is at least 1."
        )
    served, notes = _served(files, name, options)
    public = replace(
        files.report, files={n: f for n, f in files.report.files.items() if f.role != "samples"}
    )
    content: dict[str, Path | bytes] = {name: files.path.parent / name for name in public.files}
    content[files.path.name if files.path.name.endswith(_REPORT) else name + _REPORT] = (
        public.as_json().encode()
    )
    if served.backend == "python":
        content[served.file] = _PYTHON_MODEL.encode()
    served = write_version(
        repository, served, options.version, content, "" if options.name else stem
    )
    return served, notes + [f"NOT RUN  {gate} ({why})" for gate, why in files.never_ran().items()]


def _served(files: FileSet, name: str, options: BundleOptions) -> tuple[Served, list[str]]:
    graph = (
        (files.fp32 or files.narrow) if options.device == "cpu" else (files.narrow or files.fp32)
    )
    if files.precision == "bf16":  # ONNX Runtime lacks most of its kernels.
        graph = files.fp32 or graph
    full = [engine for engine in files.engines if not read_engine_file(engine).is_rtx]
    is_rtx = bool(files.engines) and not full
    is_imx = bool(graph and IMX_KEY in load_model(graph).metadata_props)
    able = {
        "tensorrt": full[0] if full and options.device != "cpu" else None,
        "onnxruntime": None if is_imx else graph,
        "python": Path("model.py") if graph or options.device != "cpu" else None,
    }
    backend = next((b for b in able if able[b] and options.backend in ("auto", b)), None)
    if backend is None or (file := able[backend]) is None:
        others = " or ".join(f"--backend {b}" for b in able if able[b]) or "--device cuda"
        why = (
            ", which cannot load an engine of TensorRT-RTX"
            if is_rtx and options.backend == "tensorrt"
            else ""
        )
        raise InputError(
            f"{files.path} has no file for that back end and device{why}. Use {others}."
        )
    if not (contract := files.contract()):
        raise InputError(f"{files.path} does not describe its engine's tensors. Build it again.")
    if graph and len(load_model(graph).graph.outputs) > len(contract.outputs):
        raise InputError(f"{graph.name} gives a sequence or a map, and Triton serves only tensors.")
    specs = *contract.inputs.values(), *contract.outputs.values()
    if backend == "tensorrt" and any(spec.shape == () for spec in specs):
        raise InputError("Triton's TensorRT back end takes no scalars. Use --backend python.")
    if backend == "python" and any(spec.dtype.name in ("object", "bfloat16") for spec in specs):
        raise InputError("The Python back end passes no strings or bfloat16. Use --backend auto.")
    engine = files.report.engines.get(file.name)
    profiles = len(engine.profiles) if engine and backend == "tensorrt" else 0
    max_batch, why = largest_batch(contract, files.fp32 or files.narrow)
    notes = [f"Requests are not batched: {why}."] if why else []
    if engine and backend == "tensorrt":
        notes.append(f"{file.name} runs on {engine.runs_on}.")
    if is_rtx and backend == "onnxruntime" and options.device != "cpu":
        notes.append("Triton cannot load an engine of TensorRT-RTX; --backend python serves it.")
    parameters = {"device": options.device} if options.device else {}
    served = Served(name, backend, file.name, contract, max_batch, profiles, options.device, {})
    if backend == "python":  # `load` chooses the device, so the server starts one instance.
        return replace(served, device="cpu", parameters=parameters), notes
    settings = Settings.of(load_model(file)) if backend == "onnxruntime" else None
    flags = (_ANY_VERSION,) if engine and engine.version_compatible else ()
    return replace(served, settings=settings, server_flags=flags), notes
