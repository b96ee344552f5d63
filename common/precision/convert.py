"""Applies a plan: the same graph with FP16 nodes, FP16 weights, and Casts where types meet."""

from collections.abc import Callable

import numpy as np
import onnx_ir as ir
from onnx_ir.passes import common

from enginesmith.common.graph.prepare import fresh_name
from enginesmith.common.precision.operators import (
    FLOAT,
    HALF,
    floats,
    half_slots,
    has_precision,
    takes_either,
)
from enginesmith.common.precision.plan import Plan
from enginesmith.common.runners.kernels import cast


class Converter:
    """Converts one prepared model under any number of plans, rounding each weight only once."""

    def __init__(self, model: ir.Model) -> None:
        self._model = model
        self._weights: dict[tuple[int, int], np.ndarray] = {}

    def __call__(self, plan: Plan) -> ir.Model:
        """A new model. Inputs, outputs and tensors keep their names; inputs and outputs, types."""
        model = self._model.clone()
        _Rewrite(model, self._rounded).apply(plan)
        common.RemoveUnusedNodesPass()(model)
        return model

    def _rounded(self, tensor: ir.TensorProtocol, shift: int) -> np.ndarray:
        if (id(tensor), shift) not in self._weights:
            array = tensor.numpy()
            scaled = np.asarray(np.ldexp(array, shift)) if shift else array
            self._weights[id(tensor), shift] = cast(scaled, np.float16)
        return self._weights[id(tensor), shift]


class _Rewrite:
    def __init__(
        self, model: ir.Model, rounded: Callable[[ir.TensorProtocol, int], np.ndarray]
    ) -> None:
        self._model = model
        self._rounded = rounded
        self._made: dict[tuple[ir.Value, ir.DataType, int], ir.Value] = {}
        self._names = {node.name for node in model.graph.all_nodes()}
        for graph in model.graphs():
            self._names |= {*graph.initializers, *(value.name for value in graph.inputs)}
            self._names |= {value.name for node in graph for value in node.outputs}

    def apply(self, plan: Plan) -> None:
        opset = self._model.opset_imports[""]
        nodes = list(self._model.graph.all_nodes())
        # Read before any type changes.
        was_float = {node: [i for i, v in enumerate(node.inputs) if floats([v])] for node in nodes}
        float_outputs = {graph: floats(graph.outputs) for graph in self._model.graphs()}
        slots = {
            node: half_slots(node, opset)
            for node in nodes
            if has_precision(node) and node.name not in plan.fp32
        }
        for node in nodes:
            half_inputs, half_outputs = slots.get(node) or ([], [])
            rescale = plan.rescaled.get(str(node.name)) if half_inputs else None
            shifts = rescale.all_shifts if rescale else ()
            for index in () if takes_either(node) else was_float[node]:
                value, dtype = node.inputs[index], HALF if index in half_inputs else FLOAT
                assert value is not None
                shift = shifts[index] if index < len(shifts) else 0
                node.replace_input_with(index, self._as(value, dtype, shift, node))
            for index in half_outputs:
                node.outputs[index].type = ir.TensorType(HALF)
            if half_outputs:
                _retype_attribute(node)
            if shifts and shifts[2]:
                self._undo_shift(node, shifts[2])
        for graph, outputs in float_outputs.items():
            for value in dict.fromkeys(outputs):
                self._restore_output(graph, value)

    def _as(self, value: ir.Value, dtype: ir.DataType, shift: int, reader: ir.Node) -> ir.Value:
        """`value` times 2**shift, in `dtype`; made once, however many nodes read it."""
        if value.dtype == dtype and not shift:
            return value
        if (value, dtype, shift) not in self._made:
            if value.is_initializer() and value.const_value is not None:
                array = self._rounded(value.const_value, shift)
                made = self._constant(f"{value.name}_fp16", array, value)
            elif shift:
                made = self._cast(
                    self._scaled(self._as(value, FLOAT, 0, reader), shift, reader), dtype, reader
                )
            else:
                made = self._cast(value, dtype, reader)
            self._made[value, dtype, shift] = made
        return self._made[value, dtype, shift]

    def _undo_shift(self, node: ir.Node, shift: int) -> None:
        result = node.outputs[0]
        uses, name = list(result.uses()), str(result.name)
        result.name = fresh_name(f"{name}_scaled", self._names)
        restored = self._scaled(self._cast(result, FLOAT, node), -shift, node)
        restored.name = name
        for reader, index in uses:
            reader.replace_input_with(index, restored)
        _replace_output(result, restored)

    def _restore_output(self, graph: ir.Graph, value: ir.Value) -> None:
        producer = value.producer()
        if value.dtype == HALF and value in graph.outputs and producer is not None:
            wide, name = self._as(value, FLOAT, 0, producer), value.name
            value.name = fresh_name(f"{name}_fp16", self._names)
            wide.name = name
            _replace_output(value, wide)

    def _cast(self, value: ir.Value, dtype: ir.DataType, reader: ir.Node) -> ir.Value:
        ending = "fp16" if dtype == HALF else "fp32"
        return self._insert(ir.node("Cast", [value], {"to": int(dtype)}), dtype, ending, reader)

    def _scaled(self, value: ir.Value, shift: int, reader: ir.Node) -> ir.Value:
        factor = self._constant(f"two_to_{shift}", np.array(2.0**shift, np.float32), value)
        return self._insert(ir.node("Mul", [value, factor]), FLOAT, "shifted", reader)

    def _insert(self, node: ir.Node, dtype: ir.DataType, ending: str, reader: ir.Node) -> ir.Value:
        """Puts `node` right where its first input is made, which every reader of that can see."""
        source, result = node.inputs[0], node.outputs[0]
        assert source is not None and source.graph is not None
        result.name = fresh_name(f"{source.name}_{ending}", self._names)
        node.name = fresh_name(f"{node.op_type}_{result.name}", self._names)
        result.type, result.shape = ir.TensorType(dtype), source.shape
        node.metadata_props.update(reader.metadata_props)
        if producer := source.producer():
            producer.append(node)
        else:
            source.graph[0].prepend(node)
        return result

    def _constant(self, name: str, array: np.ndarray, beside: ir.Value) -> ir.Value:
        tensor = ir.Tensor(array, name=fresh_name(name, self._names))
        value = ir.val(tensor.name, tensor.dtype, tensor.shape, const_value=tensor)
        assert isinstance(beside.graph, ir.Graph)
        beside.graph.register_initializer(value)
        return value


def _replace_output(old: ir.Value, new: ir.Value) -> None:
    assert old.graph is not None
    for index, output in enumerate(old.graph.outputs):
        if output is old:
            new.doc_string = old.doc_string
            new.metadata_props.update(old.metadata_props)
            old.graph.outputs[index] = new


def _retype_attribute(node: ir.Node) -> None:
    """Two operators name their result's type themselves."""
    if node.op_type == "Cast":
        node.attributes["to"] = ir.AttrInt64("to", HALF)
    elif node.op_type == "ConstantOfShape":
        given = node.attributes.get_tensor("value")
        fill = np.zeros(1, np.float16) if given is None else cast(given.numpy(), np.float16)
        node.attributes["value"] = ir.AttrTensor("value", ir.tensor(fill))
