"""Runs one node at a time on ONNX Runtime, with really rounded results.

Given a whole FP16 graph, the CPU provider computes in FP32 and drops the roundings between
nodes. Here each node is a session of its own, whose FP16 inputs and outputs are real float16
arrays, so there is no rounding that it could drop.
"""

import contextlib
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir
import onnxruntime as ort
from numpy.typing import DTypeLike
from onnx import TensorProto, helper

from enginesmith.common.base.arrays import is_float
from enginesmith.common.graph.products import PRODUCTS
from enginesmith.common.runners.onnx_runtime import quiet_options, session_runner

Kernel = Callable[[Sequence[Any]], list[Any]]
_Session = Callable[[Mapping[str, Any]], list[Any]]

# The types that a node is computed for in float32, and then rounded to.
NARROW = frozenset({ir.DataType.FLOAT16, ir.DataType.BFLOAT16})
# These do no arithmetic, so their results need no rounding.
MOVING = frozenset(
    {"Concat", "Expand", "Flatten", "Gather", "Identity", "Relu", "Reshape", "Slice", "Split"}
    | {"Squeeze", "Transpose", "Unsqueeze"}
)
# They get a narrow tensor as it is, as do those that take their meaning from its type.
_NOT_WIDENED = MOVING - {"Relu"} | {"BitCast", "Cast", "CastLike", "Shape", "Size"}
# Those of QuantizeLinear and DequantizeLinear, which name a type themselves
_TYPE_ATTRIBUTES = frozenset({"output_dtype", "precision"})
# A session that may use every core owns a pool of threads, so only costly nodes get one.
_THREADED = PRODUCTS | {"GridSample", "Resize"}
_LARGE = 2**23  # Elements
_IR_VERSION = 10
_SESSIONS_KEPT = 1024


def kernel(node: ir.Node, arguments: Sequence[Any], opsets: Mapping[str, int]) -> Kernel:
    """A function that computes `node` for arguments of the same types as these."""
    general = None
    with contextlib.suppress(Exception):  # ONNX Runtime's errors share no base class.
        general = _kernel(node, arguments, opsets, is_exact=False)

    def run(values: Sequence[Any]) -> list[Any]:
        with contextlib.suppress(Exception):
            if general:
                return general(values)
        # An operator that is defined by a function may need its inputs' shapes.
        return _kernel(node, values, opsets, is_exact=True)(values)

    return run


def _kernel(
    node: ir.Node, arguments: Sequence[Any], opsets: Mapping[str, int], is_exact: bool
) -> Kernel:
    types = {
        f"in{index}": _type_of(argument, value, is_exact)
        for index, (argument, value) in enumerate(zip(arguments, node.inputs, strict=True))
        if value is not None
    }
    inner = lone_node(node)
    outputs = list(inner.output)
    nodes = _in_float32(inner, node, types) if _is_widened(node) else [inner]
    large = any(is_float(array) and array.size > _LARGE for array in arguments)
    threaded = large or node.op_type in _THREADED
    model = lone_model(nodes, types, dict.fromkeys(filter(None, outputs)), opsets)
    session = shared_session(model.SerializeToString(), threaded)

    def run(values: Sequence[Any]) -> list[Any]:
        feed = {f"in{i}": value for i, value in enumerate(values) if f"in{i}" in types}
        results = iter(session(feed))
        return [next(results) if name else None for name in outputs]

    return run


def lone_node(node: ir.Node) -> onnx.NodeProto:
    """The node with its tensors named by their places, so that equal nodes share a session."""
    proto = helper.make_node(
        node.op_type,
        [f"in{i}" if value is not None else "" for i, value in enumerate(node.inputs)],
        [f"out{i}" if value.name else "" for i, value in enumerate(node.outputs)],
        domain=node.domain,
    )
    proto.attribute.extend(ir.serde.serialize_attribute(a) for a in node.attributes.values())
    return proto


def computed(operator: str, arrays: Sequence[np.ndarray], result: int = 0, **settings: Any) -> Any:
    """One `result` of a standard operator."""
    feed = {f"in{index}": array for index, array in enumerate(arrays)}
    outputs = [f"out{index}" for index in range(result + 1)]
    types = {name: _tensor_type(array.dtype) for name, array in feed.items()}
    node = helper.make_node(operator, list(feed), outputs, **settings)
    model = lone_model([node], types, dict.fromkeys(outputs), {"": 19})
    return shared_session(model.SerializeToString(), True)(feed)[result]


def cast(array: np.ndarray, dtype: DTypeLike) -> np.ndarray:
    """Like `astype`, several times faster between float16 and float32."""
    return _cast_session(array.dtype, np.dtype(dtype))({"x": array})[0]


@functools.cache
def _cast_session(source: np.dtype, target: np.dtype) -> _Session:
    node = helper.make_node("Cast", ["x"], ["y"], to=helper.np_dtype_to_tensor_dtype(target))
    model = lone_model([node], {"x": _tensor_type(source)}, {"y": None}, {"": 17})
    return shared_session(model.SerializeToString(), False)


def _is_widened(node: ir.Node) -> bool:
    values = [*filter(None, node.inputs), *(value for value in node.outputs if value.name)]
    if node.op_type.endswith("uantizeLinear") and not _TYPE_ATTRIBUTES.isdisjoint(node.attributes):
        return False
    return node.op_type not in _NOT_WIDENED and all(
        isinstance(value.type, ir.TensorType) for value in values
    )


def _in_float32(
    inner: onnx.NodeProto, node: ir.Node, types: Mapping[str, onnx.TypeProto]
) -> list[onnx.NodeProto]:
    before, after = [], []
    for index, name in enumerate(inner.input):
        if name and types[name].tensor_type.elem_type in NARROW:
            inner.input[index] = f"wide_{name}"
            before.append(helper.make_node("Cast", [name], [f"wide_{name}"], to=TensorProto.FLOAT))
    for index, name in enumerate(inner.output):
        if before and name and (narrow := node.outputs[index].dtype) in NARROW:
            inner.output[index] = f"wide_{name}"
            after.append(helper.make_node("Cast", [f"wide_{name}"], [name], to=narrow))
    return [*before, inner, *after]


def _type_of(argument: Any, value: ir.Value, is_exact: bool) -> onnx.TypeProto:
    if isinstance(value.type, ir.OptionalType):
        return ir.serde.serialize_type(value.type)
    if isinstance(argument, np.ndarray):
        return _tensor_type(argument.dtype, argument.shape if is_exact else None)
    if isinstance(argument, list) and argument:
        return helper.make_sequence_type_proto(_tensor_type(argument[0].dtype))
    if value.type is None:
        raise TypeError(f"the type of {value.name!r} is unknown")
    return ir.serde.serialize_type(value.type)


def _tensor_type(dtype: np.dtype, shape: Sequence[int] | None = None) -> onnx.TypeProto:
    return helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(dtype), shape)


def lone_model(
    nodes: Sequence[onnx.NodeProto],
    inputs: Mapping[str, onnx.TypeProto],
    outputs: Mapping[str, onnx.TypeProto | None],
    opsets: Mapping[str, int],
) -> onnx.ModelProto:
    taken, given = (
        [onnx.ValueInfoProto(name=name, type=kind) for name, kind in side.items()]
        for side in (inputs, outputs)
    )
    graph = helper.make_graph(nodes, "kernel", taken, given)
    imports = [helper.make_opsetid(domain, version) for domain, version in opsets.items()]
    return helper.make_model(graph, opset_imports=imports, ir_version=_IR_VERSION)


@functools.lru_cache(_SESSIONS_KEPT)
def shared_session(model: bytes, threaded: bool) -> _Session:
    options = quiet_options()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.enable_cpu_mem_arena = options.enable_mem_pattern = False
    options.intra_op_num_threads = 0 if threaded else 1
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    session = ort.InferenceSession(model, options, ["CPUExecutionProvider"], enable_fallback=False)
    return session_runner(session)
