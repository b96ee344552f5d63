"""Stores once a table that is both looked up and multiplied by, as a language model's words are.

The exporters store a transposed copy for the product. A Gemm can read the table as it lies.
"""

from collections.abc import Iterator

import numpy as np
import onnx_ir as ir

from enginesmith.common.graph.constants import add_constant, constant
from enginesmith.common.graph.passes.rewrite import Rewrite


@Rewrite
def share_tied_weights(model: ir.Model) -> Iterator[ir.Node]:
    graph = model.graph
    looked_up = (node.inputs[0] for node in graph if node.op_type == "Gather")
    tables = [v for v in looked_up if v and v.is_initializer() and len(v.shape or ()) == 2]
    for node in list(graph):
        if node.op_type != "MatMul" or node.domain:
            continue
        table = next((table for table in tables if _is_turned(node.inputs[1], table)), None)
        if table is None or table.shape is None:
            continue
        (count, width), result = table.shape.numpy(), node.outputs[0]
        flat, last, zero, minus_one = (
            add_constant(graph, f"{node.name}_{name}", np.array(sides, np.int64))
            for name, sides in (("flat", [-1, width]), ("count", [count]), ("0", [0]), ("1", [-1]))
        )
        nodes = [rows := ir.node("Reshape", [node.inputs[0], flat])]
        nodes.append(product := ir.node("Gemm", [rows.outputs[0], table], {"transB": 1}))
        if result.shape is not None and result.shape.is_static():
            shape = add_constant(graph, f"{node.name}_shape", np.array(result.shape.numpy()))
        else:
            nodes.append(ir.node("Shape", [node.inputs[0]]))
            nodes.append(ir.node("Slice", [nodes[-1].outputs[0], zero, minus_one]))
            nodes.append(ir.node("Concat", [nodes[-1].outputs[0], last], {"axis": 0}))
            shape = nodes[-1].outputs[0]
        nodes.append(ir.node("Reshape", [product.outputs[0], shape]))
        for index, new in enumerate(nodes):
            new.name = f"{node.name}_{new.op_type}_{index}"
            new.outputs[0].name = f"{new.name}_output"
            new.metadata_props.update(node.metadata_props)
        ir.convenience.replace_nodes_and_values(
            graph, node, [node], nodes, [result], nodes[-1].outputs
        )
        yield product


def _is_turned(weight: ir.Value | None, table: ir.Value) -> bool:
    """A large one is still a Transpose, since it is not folded."""
    if weight and (node := weight.producer()) and node.op_type == "Transpose":
        return node.inputs[0] is table and node.attributes.get_ints("perm", (1, 0))[0] == 1
    if not weight or not weight.shape or list(weight.shape) != list(table.shape or ())[::-1]:
        return False
    turned, rows = constant(weight), constant(table)
    return turned is not None and rows is not None and np.array_equal(turned.T, rows)
