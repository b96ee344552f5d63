"""Writes a Triton model repository from a report's files."""

import re
from dataclasses import replace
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


def write_bundle(
    report: Path, repository: Path, name: str | None, version: int, backend: str, device: str | None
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
    named = name or re.sub(r"[^\w.-]", "_", stem, flags=re.A)
    if not re.fullmatch(r"\w[\w.-]*", named, re.ASCII) or version < 1:
        raise InputError(
            f"A model's name is letters, digits and _.-, not {named!r}; its version is at least 1."
        )
    served, notes = _served(files, named, backend, device)
    public = {n: file for n, file in files.report.files.items() if file.role != "samples"}
    content: dict[str, Path | bytes] = {n: files.path.parent / n for n in public}
    report_name = files.path.name if files.path.name.endswith(_REPORT) else named + _REPORT
    content[report_name] = replace(files.report, files=public).as_json().encode()
    if served.backend == "python":
        content[served.file] = _PYTHON_MODEL.encode()
    served = write_version(repository, served, version, content, "" if name else stem)
    return served, notes + [f"NOT RUN  {gate} ({why})" for gate, why in files.never_ran().items()]


def _served(files: FileSet, name: str, asked: str, device: str | None) -> tuple[Served, list[str]]:
    # ONNX Runtime lacks most of the kernels for BF16.
    prefers_fp32 = device == "cpu" or files.precision == "bf16"
    graph = (files.fp32 or files.narrow) if prefers_fp32 else (files.narrow or files.fp32)
    model = load_model(graph) if graph else None
    full = [engine for engine in files.engines if not read_engine_file(engine).is_rtx]
    is_rtx = bool(files.engines) and not full
    able = {
        "tensorrt": full[0] if full and device != "cpu" else None,
        "onnxruntime": None if model and IMX_KEY in model.metadata_props else graph,
        "python": Path("model.py") if graph or device != "cpu" else None,
    }
    backend = next((b for b in able if able[b] and asked in ("auto", b)), None)
    if backend is None or (file := able[backend]) is None:
        others = " or ".join(f"--backend {b}" for b in able if able[b]) or "--device cuda"
        problem = f"{files.path} has no file for that back end and device"
        if is_rtx and asked == "tensorrt":
            problem += ", which cannot load an engine of TensorRT-RTX"
        raise InputError(f"{problem}. Use {others}.")
    if not (contract := files.contract()):
        raise InputError(f"{files.path} does not describe its engine's tensors. Build it again.")
    if graph and model and len(model.graph.outputs) > len(contract.outputs):
        raise InputError(f"{graph.name} gives a sequence or a map, and Triton serves only tensors.")
    specs = *contract.inputs.values(), *contract.outputs.values()
    if backend == "tensorrt" and any(spec.shape == () for spec in specs):
        raise InputError("Triton's TensorRT back end takes no scalars. Use --backend python.")
    if backend == "python" and any(spec.dtype.name in ("object", "bfloat16") for spec in specs):
        raise InputError("The Python back end passes no strings or bfloat16. Use --backend auto.")
    max_batch, why = largest_batch(contract, files.fp32 or files.narrow)
    notes = [f"Requests are not batched: {why}."] if why else []
    served = Served(name, backend, file.name, contract, max_batch, device)
    if backend == "python":  # `load` chooses the device, so the server starts one instance.
        served = replace(served, device="cpu", parameters={"device": device} if device else {})
    elif backend == "onnxruntime" and model:
        served = replace(served, settings=Settings.of(model))
        if is_rtx and device != "cpu":
            notes.append(
                "Triton cannot load an engine of TensorRT-RTX; --backend python serves it."
            )
    elif engine := files.report.engines.get(file.name):
        flags = (_ANY_VERSION,) if engine.version_compatible else ()
        served = replace(served, profiles=len(engine.profiles), server_flags=flags)
        notes.append(f"{file.name} runs on {engine.runs_on}.")
    return served, notes
