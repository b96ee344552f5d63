"""Folds constants, and applies those of onnxscript's rewrites that change no result.

Its default set also matches constants within a tolerance, and so drops `x + 1e-9` and
`x * 1.000001`. It merges two clamps even where their ranges do not meet. The rules are listed
here one by one, so that a new one is not taken on unseen.
"""

from collections.abc import Iterator
from typing import Any, cast

import onnx_ir as ir
from onnx_ir.passes import common
from onnxscript import optimizer, rewriter
from onnxscript.rewriter.rules import common as rules

from enginesmith.common.graph.chance import is_random
from enginesmith.common.graph.constants import add_constant, constant
from enginesmith.common.graph.passes.rewrite import Rewrite, become, select

_LARGEST_FOLDED_INPUT = 2**20  # Elements
# A larger result is stored only in place of as much. Runtimes compute the rest when they load.
_LARGEST_GROWTH = 2**14
_SMALL_FILL = 1024
# The number that does nothing, and the inputs at which it may stand.
_IDLE = {"Add": (0, (1, 0)), "Sub": (0, (1,)), "Mul": (1, (1, 0)), "Div": (1, (1,))}
_EXACT_RULES = [
    *(rules.dropout_zero_rule, rules.dropout_inference_rule),
    *(rules.two_reshapes_matmul_reshape_rule, rules.one_reshape_matmul_reshape_rule),
    *(rules.cast_constant_of_shape_rule, rules.cast_constant_of_shape_without_value_rule),
    *(rules.collapse_slice_rule, rules.collapse_slice2_rule, rules.materialize_reshape_shape_rule),
    *(rules.min_min_rule, rules.max_max_rule, rules.min_max_rule, rules.max_min_rule),
    *(rules.successive_clip_relu_rule, rules.successive_relu_rule),
    *(rules.cast_cast_rule, rules.no_op_cast_rule, rules.no_op_expand_rule),
    *(rules.flatten_to_reshape_rule, rules.reshape_reshape_rule, rules.slice_split_rule),
    *(rules.no_op_transpose_rule, rules.transpose_transpose_rule),
    *(rules.unsqueeze_unsqueeze_rule, rules.squeeze_reshape_1d_rule),
    *(rules.no_op_dynamic_scatter_nd_rule, rules.no_op_static_scatter_nd_rule),
    *(rules.normalize_pad_format_conv_rule, rules.fuse_pad_into_conv_rule),
    *(rules.fuse_batchnorm_into_conv_rule, rules.fuse_batchnorm_into_conv_transpose_rule),
    *(rules.fuse_batchnorm_into_gemm_rule, rules.remove_optional_bias_from_gemm_rule),
    rules.remove_optional_bias_from_conv_rule,
    rules.remove_optional_bias_from_conv_transpose_rule,
]


class _AtItsOperator:
    """A rule that is tried only where it can match, which saves a fifth of a large export."""

    def __init__(self, rule: Any) -> None:
        self._rule, self._root = rule, rule._target_pattern.output_nodes[0].op_identifier()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._rule, name)

    def try_rewrite(self, model: ir.Model, graph: ir.Graph, node: ir.Node, **how: Any) -> Any:
        if self._root and self._root[1] != node.op_type:
            return None
        return self._rule.try_rewrite(model, graph, node, **how)


@Rewrite
def _fold_constants(model: ir.Model) -> Iterator[ir.Node]:
    before = set(model.graph.all_nodes())
    optimizer.fold_constants_ir(
        model,
        onnx_shape_inference=True,
        input_size_limit=_LARGEST_FOLDED_INPUT,
        output_size_limit=_LARGEST_GROWTH,
        should_fold=_should_fold,
    )
    yield from before.symmetric_difference(model.graph.all_nodes())


def _should_fold(node: ir.Node) -> bool | None:
    """onnxscript would freeze a Bernoulli. It folds no ConstantOfShape, nor what follows one."""
    if is_random(node):
        return False
    shape = constant(node.inputs[0]) if node.op_type == "ConstantOfShape" else None
    return True if shape is not None and shape.prod() <= _SMALL_FILL else None


@Rewrite
def _remove_idle_arithmetic(model: ir.Model) -> Iterator[ir.Node]:
    """The adding of exactly 0, and the multiplying by exactly 1."""
    for node in select(model.graph.all_nodes(), *_IDLE):
        idle, places = _IDLE[node.op_type]
        for index in places:
            number = constant(node.inputs[index])
            if number is not None and not number.ndim and number == idle:
                become(node, "Identity", node.inputs[1 - index])
                yield node
                break


@Rewrite
def _register_displaced(model: ir.Model) -> Iterator[ir.Node]:
    """Two of onnxscript's rewrites can give their constants one name; the first is then lost."""
    for node in model.graph.all_nodes():
        for index, value in enumerate(node.inputs):
            if value is not None and value.graph is None and value.const_value is not None:
                name, array = str(value.name), value.const_value.numpy()
                node.replace_input_with(index, add_constant(model.graph, name, array))
                yield node


@Rewrite
def _merge_equal_nodes(model: ir.Model) -> Iterator[ir.Node]:
    """Two draws are not one, and onnx-ir knows that of only some random operators."""
    before, random = set(model.graph), list(filter(is_random, model.graph))
    for number, node in enumerate(random):
        node.attributes["draw"] = ir.AttrInt64("draw", number)
    common.CommonSubexpressionEliminationPass()(model)
    for node in random:
        del node.attributes["draw"]
    yield from before.difference(model.graph)


_ROUND = (
    _fold_constants,
    _remove_idle_arithmetic,
    rewriter.RewritePass(cast(Any, list(map(_AtItsOperator, _EXACT_RULES)))),
    _register_displaced,
    common.RemoveUnusedNodesPass(),
)
simplify = ir.passes.Sequential(
    common.InlinePass(),
    ir.passes.PassManager(_ROUND, steps=2),
    common.RemoveUnusedOpsetsPass(),
    common.LiftConstantsToInitializersPass(lift_all_constants=True, size_limit=0),
    common.LiftSubgraphInitializersToMainGraphPass(),
    common.DeduplicateInitializersPass(),
    _merge_equal_nodes,
    common.OutputFixPass(),
    common.NameFixPass(),
)
