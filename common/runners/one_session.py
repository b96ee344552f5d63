"""The emulation as one session, which is quicker than a session for each node, and suits a GPU.

Every narrow tensor is held in float32, and is rounded by a pair of Casts where it is made. Weights
are fed as inputs, so that the session keeps no copy of them.
"""

import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir
import onnxruntime as ort
from onnx import TensorProto, helper

from enginesmith.common.graph.chance import is_random
from enginesmith.common.graph.files import subgraphs
from enginesmith.common.runners.kernels import MOVING, NARROW, cast, kernel, lone_model, lone_node
from enginesmith.common.runners.onnx_runtime import quiet_options

Open = Callable[[bytes, ort.SessionOptions], ort.InferenceSession]

_SETTING = 64  # Elements. A constant this small may be a shape, and stays in the graph.
_NAMING_A_TYPE = frozenset({"dtype", "output_dtype", "precision"})


def on_cpu(model: bytes, options: ort.SessionOptions) -> ort.InferenceSession:
    return ort.InferenceSession(model, options, ["CPUExecutionProvider"], enable_fallback=False)


class OneSession:
    """Takes the graph's inputs in their order and types, and gives its outputs."""

    def __init__(self, model: ir.Model, opened: Open) -> None:
        """Raises for a graph that has to be walked: one with control flow, draws or sequences."""
        if not _keeps_roundings(opened):
            raise NotImplementedError("This ONNX Runtime drops pairs of Casts.")
        self._graph, self._names = model.graph, _Names()
        tensors = ((value, value.const_value) for value in model.graph.initializers.values())
        weights = {value: tensor.numpy() for value, tensor in tensors if tensor is not None}
        nodes: list[onnx.NodeProto] = []
        for node in model.graph:
            if node.op_type == "DequantizeLinear" and all(v in weights for v in node.inputs):
                stored = [weights[value] for value in node.inputs if value]
                (weights[node.outputs[0]],) = kernel(node, stored, model.opset_imports)(stored)
            else:
                nodes += self._widened(node)
        outputs = dict.fromkeys(self._names[value] for value in model.graph.outputs)
        read = {self._names[v]: _wide(array) for v, array in weights.items() if v in self._names}
        self._weights = {
            name: array
            for name, array in read.items()
            if array.size > _SETTING and array.dtype == np.float32
        }
        types = {self._names[value]: _type_of(value) for value in model.graph.inputs}
        types |= {n: helper.make_tensor_type_proto(1, a.shape) for n, a in self._weights.items()}
        proto = lone_model(nodes, types, outputs, model.opset_imports)
        inside = (name for name in read if name not in self._weights)
        proto.graph.initializer.extend(onnx.numpy_helper.from_array(read[n], n) for n in inside)
        self._session = opened(proto.SerializeToString(), _options())

    def __call__(self, arguments: Sequence[np.ndarray]) -> list[np.ndarray]:
        graph, names = self._graph, self._names
        feed = {names[v]: _wide(array) for v, array in zip(graph.inputs, arguments, strict=True)}
        found = self._session.run([names[value] for value in graph.outputs], self._weights | feed)
        return [
            cast(array, value.dtype.numpy()) if value.dtype and value.dtype in NARROW else array
            for value, array in zip(graph.outputs, found, strict=True)
        ]

    def _widened(self, node: ir.Node) -> list[onnx.NodeProto]:
        values = [value for value in (*node.inputs, *node.outputs) if value and value.name]
        is_narrow = any(value.dtype in NARROW for value in values)
        names_type = node.op_type in ("BitCast", "CastLike") or _NAMING_A_TYPE & {*node.attributes}
        is_plain = all(isinstance(value.type, ir.TensorType) for value in values)
        if subgraphs(node) or is_random(node) or not is_plain or (is_narrow and names_type):
            raise NotImplementedError(node.op_type)
        proto = lone_node(node)
        proto.input[:] = [self._names[value] if value else "" for value in node.inputs]
        proto.output[:] = [self._names[value] if value.name else "" for value in node.outputs]
        for attribute in proto.attribute:
            if attribute.name == "to" and attribute.i in NARROW:
                attribute.i = TensorProto.FLOAT
            elif attribute.t.data_type in NARROW:
                fill = _wide(onnx.numpy_helper.to_array(attribute.t))
                attribute.t.CopyFrom(onnx.numpy_helper.from_array(fill))
        after: list[onnx.NodeProto] = []
        for index, value in enumerate(() if node.op_type in MOVING else node.outputs):
            if value.name and value.dtype and value.dtype in NARROW:
                proto.output[index] += "_exact"
                after += _rounding(proto.output[index], self._names[value], value.dtype)
        return [proto, *after]


class _Names(dict[ir.Value, str]):
    def __missing__(self, value: ir.Value) -> str:
        return self.setdefault(value, f"t{len(self)}")


def _rounding(source: str, result: str, to: ir.DataType) -> Iterator[onnx.NodeProto]:
    yield helper.make_node("Cast", [source], [f"{result}_narrow"], to=to)
    yield helper.make_node("Cast", [f"{result}_narrow"], [result], to=TensorProto.FLOAT)


def _wide(array: np.ndarray) -> np.ndarray:
    is_narrow = array.dtype in (narrow.numpy() for narrow in NARROW)
    return cast(array, np.float32) if is_narrow else array


def _type_of(value: ir.Value) -> onnx.TypeProto:
    kind = TensorProto.FLOAT if value.dtype in NARROW else value.dtype or 0
    return helper.make_tensor_type_proto(kind, None)


def _options() -> ort.SessionOptions:
    options = quiet_options()
    options.graph_optimization_level = ort.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.execution_order = ort.ExecutionOrder.PRIORITY_BASED  # The graph's own
    options.enable_cpu_mem_arena = options.enable_mem_pattern = False
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    return options


@functools.cache
def _keeps_roundings(opened: Open) -> bool:
    """No option promises it, and an emulation that hid its roundings would pass any file."""
    steps = [("Neg", "x", "a"), ("Neg", "b", "c"), ("Neg", "d", "y")]
    first, second, third = (helper.make_node(op, [given], [made]) for op, given, made in steps)
    half, brain = (
        _rounding("a", "b", ir.DataType.FLOAT16),
        _rounding("c", "d", ir.DataType.BFLOAT16),
    )
    types: Mapping[str, Any] = {"x": helper.make_tensor_type_proto(TensorProto.FLOAT, [2])}
    model = lone_model([first, *half, second, *brain, third], types, {"y": None}, {"": 17})
    session = opened(model.SerializeToString(), _options())
    (found,) = session.run(None, {"x": np.array([1e5, 1 + 2**-9], np.float32)})
    return bool((found == [-np.inf, -1]).all())
