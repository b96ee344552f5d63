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
