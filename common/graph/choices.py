"""Finds the nodes at which a small error can change the result by much."""

from collections.abc import Collection

import onnx_ir as ir

from enginesmith.common.graph.files import subgraphs

_CHOOSING = frozenset(
    {"ArgMax", "ArgMin", "Bernoulli", "Hardmax", "Multinomial", "NonMaxSuppression", "NonZero"}
    | {"TopK", "TreeEnsemble", "TreeEnsembleClassifier", "TreeEnsembleRegressor"}
)


def choices_after(model: ir.Model, rounding: Collection[ir.Node]) -> list[ir.Node]:
    """The nodes that choose among values which the `rounding` nodes have had a part in."""
    moved: set[ir.Value | None] = set()
    found = []

    def walk(graph: ir.Graph) -> None:
        for node in graph:
            is_fed = not moved.isdisjoint(node.inputs)
            for body in subgraphs(node):
                moved.update(body.inputs if is_fed else ())
                walk(body)
                is_fed |= not moved.isdisjoint(body.outputs)
            if is_fed and node.op_type in _CHOOSING:
                found.append(node)
            if (is_fed or node in rounding) and node.op_type not in ("Shape", "Size"):
                moved.update(node.outputs)

    walk(model.graph)
    return found


def deciding(model: ir.Model) -> set[ir.Node]:
    """Those that choose, and those that turn floats into an output of another type."""
    found = {node for node in model.graph.all_nodes() if node.op_type in _CHOOSING}
    pending = list(model.graph.outputs)
    while pending:
        node = (value := pending.pop()).producer()
        is_float = value.type == ir.TensorType(ir.DataType.FLOAT)
        if node and not is_float and node not in found and node.op_type not in ("Shape", "Size"):
            found.add(node)
            pending += filter(None, node.inputs)
    return found
