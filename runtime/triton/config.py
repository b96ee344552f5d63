"""A Triton `config.pbtxt` from a contract."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from google.protobuf.text_encoding import CEscape

from enginesmith.common.base.arrays import TensorSpec
from enginesmith.common.base.errors import InputError
from enginesmith.common.graph.contract import Contract
from enginesmith.runtime.gpu.cuda_provider import Settings

_TYPES = {"float16": "FP16", "float32": "FP32", "float64": "FP64", "bfloat16": "BF16"}
_TYPES |= {"object": "STRING", "bool": "BOOL"}
_TYPES |= {f"{u}int{bits}": f"{u}int{bits}".upper() for u in ("", "u") for bits in (8, 16, 32, 64)}


@dataclass(frozen=True)
class Served:
    name: str
    backend: str
    file: str
    contract: Contract
    max_batch: int  # 0 if requests may not be joined
    device: str | None  # None leaves it to the server.
    profiles: int = 0
    parameters: Mapping[str, str] = field(default_factory=dict)
    settings: Settings | None = None  # For the ONNX Runtime back end
    server_flags: tuple[str, ...] = ()


def config_text(served: Served) -> str:
    return "".join(f"{line}\n" for line in _lines(served))


def _lines(served: Served) -> Iterator[str]:
    yield f"name: {_quoted(served.name)}"
    yield f"backend: {_quoted(served.backend)}"
    yield f"default_model_filename: {_quoted(served.file)}"
    yield f"max_batch_size: {served.max_batch}"
    yield "version_policy { all { } }"  # By default a new version unloads the last.
    for side, specs in (("input", served.contract.inputs), ("output", served.contract.outputs)):
        for name, spec in specs.items():
            described = _described(name, spec, served.max_batch > 0)
            yield f"{side} {{ name: {_quoted(name)} {described} }}"
    if served.max_batch:
        yield "dynamic_batching { }"
    group = [f"kind: KIND_{'GPU' if served.device == 'cuda' else 'CPU'}"] if served.device else []
    group += [f'profile: "{index}"' for index in range(served.profiles)]
    if group:
        yield f"instance_group {{ {' '.join(group)} }}"
    if served.settings and (tuning := list(_tuning(served.settings, served.device))):
        yield f"optimization {{ {' '.join(tuning)} }}"
    for key, value in served.parameters.items():
        yield f"parameters {{ key: {_quoted(key)} value {{ string_value: {_quoted(value)} }} }}"


def _tuning(settings: Settings, device: str | None) -> Iterator[str]:
    if not settings.optimize:
        yield "graph { level: 2 }"  # In this back end, that turns every rewrite off.
    if not settings.tf32 and device != "cpu":
        provider = 'name: "cuda" parameters { key: "use_tf32" value: "0" }'
        yield f"execution_accelerators {{ gpu_execution_accelerator {{ {provider} }} }}"


def _described(name: str, spec: TensorSpec, is_batched: bool) -> str:
    if spec.shape is None or spec.dtype.name not in _TYPES:
        raise InputError(
            f"Triton needs a rank and a type of its own for {name!r}, which is {spec}."
        )
    sides = [side if isinstance(side, int) else -1 for side in spec.shape[is_batched:]]
    shape = f"dims: {sides or [1]}"  # A tensor has at least one axis on the wire.
    if is_batched and not sides:
        shape += " reshape { shape: [] }"
    return f"data_type: TYPE_{_TYPES[spec.dtype.name]} {shape}"


def _quoted(text: str) -> str:
    return f'"{CEscape(text.encode(), as_utf8=False)}"'
