"""Applies a plan: the same graph with narrow nodes and weights, and Casts where types meet."""

import numpy as np
import onnx_ir as ir
from onnx_ir.passes import common

from enginesmith.common.precision.formats import FP32, Format
from enginesmith.common.precision.inserting import Inserter
from enginesmith.common.precision.operators import floats, has_precision, slots_in, takes_either
from enginesmith.common.precision.plan import Plan


def convert(model: ir.Model, plan: Plan) -> ir.Model:
    """A new model from a prepared one. Tensors keep their names, and inputs and outputs types."""
    model = model.clone()
    _Rewrite(model).apply(plan)
    common.RemoveUnusedNodesPass()(model)
    return model


class _Rewrite:
    def __init__(self, model: ir.Model) -> None:
        self._model = model
        self._made: dict[tuple[ir.Value, Format, int], ir.Value] = {}
        self._new = Inserter(model)

    def apply(self, plan: Plan) -> None:
        opsets = self._model.opset_imports
        nodes = list(self._model.graph.all_nodes())
        # Read before any type changes.
        was_float = {node: [i for i, v in enumerate(node.inputs) if floats([v])] for node in nodes}
        float_outputs = {graph: floats(graph.outputs) for graph in self._model.graphs()}
        formats = {node: plan.format_of(node) if has_precision(node) else FP32 for node in nodes}
        slots = {node: slots_in(f, node, opsets) for node, f in formats.items() if f != FP32}
        for node in nodes:
            narrow_inputs, narrow_outputs = slots.get(node) or ([], [])
            rescale = plan.rescaled.get(str(node.name)) if narrow_inputs else None
            shifts = rescale.all_shifts if rescale else ()
            for index in () if takes_either(node) else was_float[node]:
                value, to = node.inputs[index], formats[node] if index in narrow_inputs else FP32
                assert value is not None
                shift = shifts[index] if index < len(shifts) else 0
                node.replace_input_with(index, self._as(value, to, shift, node))
            for index in narrow_outputs:
                node.outputs[index].type = ir.TensorType(formats[node].dtype)
            if narrow_outputs:
                _retype_attribute(node, formats[node])
            if shifts and shifts[2]:
                self._undo_shift(node, shifts[2])
        for graph, outputs in float_outputs.items():
            for value in dict.fromkeys(outputs):
                self._restore_output(graph, value, plan)

    def _as(self, value: ir.Value, to: Format, shift: int, reader: ir.Node) -> ir.Value:
        """`value` times 2**shift, in the format `to`; made once, however many nodes read it."""
        if value.dtype == to.dtype and not shift:
            return value
        if (value, to, shift) not in self._made:
            if value.is_initializer() and value.const_value is not None:
                array = value.const_value.numpy()
                array = to.rounded(np.asarray(np.ldexp(array, shift)) if shift else array)
                made = self._new.constant(f"{value.name}_{to.name}", array, value)
            elif shift:
                made = self._cast(
                    self._scaled(self._as(value, FP32, 0, reader), shift, reader), to, reader
                )
            else:
                made = self._cast(value, to, reader)
            self._made[value, to, shift] = made
        return self._made[value, to, shift]

    def _undo_shift(self, node: ir.Node, shift: int) -> None:
        result = node.outputs[0]
        uses, name = list(result.uses()), str(result.name)
        result.name = self._new.fresh(f"{name}_scaled")
        restored = self._scaled(self._cast(result, FP32, node), -shift, node)
        restored.name = name
        for reader, index in uses:
            reader.replace_input_with(index, restored)
        _replace_output(result, restored)

    def _restore_output(self, graph: ir.Graph, value: ir.Value, plan: Plan) -> None:
        producer = value.producer()
        if value.dtype != FP32.dtype and value in graph.outputs and producer is not None:
            wide, name = self._as(value, FP32, 0, producer), value.name
            value.name = self._new.fresh(f"{name}_{plan.format_of(producer).name}")
            wide.name = name
            _replace_output(value, wide)

    def _cast(self, value: ir.Value, to: Format, reader: ir.Node) -> ir.Value:
        node = ir.node("Cast", [value], {"to": int(to.dtype)})
        return self._new.node(node, to.dtype, to.name, reader)

    def _scaled(self, value: ir.Value, shift: int, reader: ir.Node) -> ir.Value:
        factor = self._new.constant(f"two_to_{shift}", np.array(2.0**shift, np.float32), value)
        return self._new.node(ir.node("Mul", [value, factor]), FP32.dtype, "shifted", reader)


def _replace_output(old: ir.Value, new: ir.Value) -> None:
    assert old.graph is not None
    for index, output in enumerate(old.graph.outputs):
        if output is old:
            new.doc_string = old.doc_string
            new.metadata_props.update(old.metadata_props)
            old.graph.outputs[index] = new


def _retype_attribute(node: ir.Node, to: Format) -> None:
    """Two operators name their result's type themselves."""
    if node.op_type == "Cast" and (source := node.inputs[0]) and source.dtype == to.dtype:
        node.op_type = "Identity"  # ONNX Runtime up to 1.30 fails to load a Cast from FP16 to FP16.
        node.attributes.clear()
    elif node.op_type == "Cast":
        node.attributes["to"] = ir.AttrInt64("to", to.dtype)
    elif node.op_type == "ConstantOfShape":
        given = node.attributes.get_tensor("value")
        fill = to.rounded(np.zeros(1, np.float32) if given is None else given.numpy())
        node.attributes["value"] = ir.AttrTensor("value", ir.tensor(fill))
