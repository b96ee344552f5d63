"""Adds nodes and weights to a graph that is being converted."""

import numpy as np
import onnx_ir as ir

from enginesmith.common.graph.prepare import fresh_name, names_in


class Inserter:
    def __init__(self, model: ir.Model) -> None:
        self._names, self._graph = names_in(model), model.graph

    def fresh(self, name: str) -> str:
        return fresh_name(name, self._names)

    def constant(self, name: str, array: np.ndarray, beside: ir.Value | None = None) -> ir.Value:
        """In the graph of the value that it is `beside`, or else the outermost."""
        tensor, graph = ir.Tensor(array, name=self.fresh(name)), beside.graph if beside else None
        value = ir.val(tensor.name, tensor.dtype, tensor.shape, const_value=tensor)
        (graph if isinstance(graph, ir.Graph) else self._graph).register_initializer(value)
        return value

    def node(
        self, node: ir.Node, dtype: ir.DataType, ending: str, reader: ir.Node, late: bool = False
    ) -> ir.Value:
        """Puts it where its first input is made, which every reader of that can see.

        A `late` one stands right before its `reader`.
        """
        source, result = node.inputs[0], node.outputs[0]
        assert source is not None and source.graph is not None
        result.name = self.fresh(f"{source.name}_{ending}")
        node.name = self.fresh(f"{node.op_type}_{result.name}")
        result.type, result.shape = ir.TensorType(dtype), source.shape
        node.metadata_props.update(reader.metadata_props)
        if producer := source.producer():
            producer.append(node)
        else:
            (reader if late else source.graph[0]).prepend(node)
        return result
