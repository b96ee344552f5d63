"""The passes that every exported graph goes through."""

import onnx_ir as ir
import onnxscript.optimizer
from onnx_ir.passes import common

from enginesmith.common.passes.constants import add_constant, constant
from enginesmith.common.passes.fold_conv_input import fold_conv_input
from enginesmith.common.passes.fold_conv_scale import fold_conv_scale
from enginesmith.common.passes.fold_gather_reshape import fold_gather_reshape
from enginesmith.common.passes.idle_gathers import reshape_idle_gathers
from enginesmith.common.passes.merge_sibling_convs import merge_sibling_convs
from enginesmith.common.passes.module_labels import inherit_labels
from enginesmith.common.passes.remove_float64 import remove_float64
from enginesmith.common.passes.subpixel_deconv import subpixel_deconv

# Elements of a folded constant: index tables and position codes fit, broadcast masks do not.
_LARGEST_FOLD = 2**20
_SMALL_FILL = 1024


def optimize(model: ir.Model) -> None:
    """Simplifies `model` in place. Every node keeps, or is given, its module's path."""
    _simplify(model)
    if reshape_idle_gathers(model):
        _simplify(model)
    # After folding, so that constants are still computed with all their digits.
    remove_float64(model)
    fold_conv_scale(model)
    merge_sibling_convs(model)
    fold_gather_reshape(model)
    fold_conv_input(model)
    subpixel_deconv(model)
    common.RemoveUnusedNodesPass()(model)
    inherit_labels(model)


def _simplify(model: ir.Model) -> None:
    onnxscript.optimizer.optimize_ir(
        model,
        input_size_limit=_LARGEST_FOLD,
        output_size_limit=_LARGEST_FOLD,
        should_fold=_is_small_fill,
    )
    _register_displaced(model)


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
