"""Stores once a table that is both looked up and multiplied by, as a language model's words are.

The exporters store a transposed copy for the product. A Gemm can read the table as it lies.
"""

from collections.abc import Iterator

import numpy as np
import onnx_ir as ir

from enginesmith.common.graph.constants import constant
from enginesmith.common.graph.passes.rewrite import Builder, Rewrite, select


@Rewrite
def share_tied_weights(model: ir.Model) -> Iterator[ir.Node]:
    looked_up = (node.inputs[0] for node in select(model.graph, "Gather"))
    tables = [v for v in looked_up if v and v.is_initializer() and len(v.shape or ()) == 2]
    for node in select(model.graph, "MatMul"):
        table = next((table for table in tables if _is_turned(node.inputs[1], table)), None)
        if table is None or table.shape is None:
            continue
        add = Builder(node, "{op}_{index}", "output")
        (count, width), x, wanted = table.shape.numpy(), node.inputs[0], node.outputs[0].shape
        rows = add("Reshape", x, add.constant("flat", [-1, width]))
        product = add("Gemm", rows, table, transB=1)
        if wanted is not None and wanted.is_static():
            shape = add.constant("shape", wanted.numpy())
        else:
            last = add.constant("count", [count])
            leading = add("Slice", add("Shape", x), add.constant("0", [0]), add.constant("1", [-1]))
            shape = add("Concat", leading, last, axis=0)
        add.replace(add("Reshape", product, shape))
        yield node


def _is_turned(weight: ir.Value | None, table: ir.Value) -> bool:
    """A large one is still a Transpose, since it is not folded."""
    if weight and (node := weight.producer()) and node.op_type == "Transpose":
        return node.inputs[0] is table and node.attributes.get_ints("perm", (1, 0))[0] == 1
    if not weight or not weight.shape or list(weight.shape) != list(table.shape or ())[::-1]:
        return False
    turned, rows = constant(weight), constant(table)
    return turned is not None and rows is not None and np.array_equal(turned.T, rows)
