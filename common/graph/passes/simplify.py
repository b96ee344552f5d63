"""Folds constants, and applies onnxscript's rewrites."""

from collections.abc import Iterator

import onnx_ir as ir
import onnxscript.optimizer

from enginesmith.common.graph.constants import add_constant, constant
from enginesmith.common.graph.passes.rewrite import Rewrite

# Elements of a folded constant: index tables and position codes fit, broadcast masks do not.
_LARGEST_FOLD = 2**20
_SMALL_FILL = 1024


@Rewrite
def simplify(model: ir.Model) -> Iterator[ir.Node]:
    before = set(model.graph.all_nodes())
    onnxscript.optimizer.optimize_ir(
        model,
        input_size_limit=_LARGEST_FOLD,
        output_size_limit=_LARGEST_FOLD,
        should_fold=_is_small_fill,
    )
    _register_displaced(model)
    yield from before.symmetric_difference(model.graph.all_nodes())


def _is_small_fill(node: ir.Node) -> bool | None:
    """onnxscript folds no ConstantOfShape, and so none of the shape arithmetic after one."""
    shape = constant(node.inputs[0]) if node.op_type == "ConstantOfShape" else None
    return True if shape is not None and shape.prod() <= _SMALL_FILL else None


def _register_displaced(model: ir.Model) -> None:
    """Two of onnxscript's rewrites can give their constants one name; the first is then lost."""
    for node in model.graph.all_nodes():
        for index, value in enumerate(node.inputs):
            if value is not None and value.graph is None and value.const_value is not None:
                name, array = str(value.name), value.const_value.numpy()
                node.replace_input_with(index, add_constant(model.graph, name, array))
