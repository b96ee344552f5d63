"""What passes are written with: a decorator, a few matchers, and a builder of nodes."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeGuard

import numpy as np
import onnx_ir as ir

from enginesmith.common.graph.constants import add_constant, constant


@dataclass(frozen=True)
class Rewrite(ir.passes.InPlacePass):
    """Decorates a function that changes a model in place, and yields each node that it changes."""

    function: Callable[[ir.Model], Iterator[ir.Node]]

    def call(self, model: ir.Model) -> ir.passes.PassResult:
        return ir.passes.PassResult(model, modified=bool(list(self.function(model))))


def is_op(node: ir.Node | None, *operators: str) -> TypeGuard[ir.Node]:
    """Whether it is one of these standard operators."""
    return node is not None and not node.domain and node.op_type in operators


def select(nodes: Iterable[ir.Node], *operators: str) -> list[ir.Node]:
    """A list, so that the graph may be changed on the way through it."""
    return [node for node in nodes if is_op(node, *operators)]


def private_producer(value: ir.Value | None, *operators: str) -> ir.Node | None:
    """The node that makes a value for one reader alone, if it is one of these operators."""
    if value is None or len(value.uses()) > 1 or value.is_graph_output():
        return None
    return node if is_op(node := value.producer(), *operators) else None


def stored_weights(conv: ir.Node) -> list[np.ndarray]:
    """A convolution's kernel and any bias, or nothing if one of them is computed."""
    weights = [array for array in map(constant, conv.inputs[1:]) if array is not None]
    return weights if len(weights) == len(conv.inputs[1:]) else []


def dense_weights(conv: ir.Node) -> list[np.ndarray]:
    """As `stored_weights`, and also nothing if it has groups."""
    return stored_weights(conv) if conv.attributes.get_int("group", 1) == 1 else []


def become(node: ir.Node, operator: str, *inputs: ir.Value | None) -> None:
    """Changes a node in place, so that it keeps its name, its result and its metadata."""
    node.op_type = operator
    node.attributes.clear()
    node.resize_inputs(len(inputs))
    for index, value in enumerate(inputs):
        node.replace_input_with(index, value)


class Builder:
    """Adds nodes in front of `anchor`, which gives them its metadata and the start of their names.

    `naming` is the rest of a name, and may use `{op}` and `{index}`. Saved plans go by the names
    of nodes and tensors, so a pass keeps those that it has always given.
    """

    def __init__(self, anchor: ir.Node, naming: str, result: str = "out") -> None:
        assert anchor.graph is not None
        self.graph, self.metadata = anchor.graph, dict(anchor.metadata_props)
        self._anchor, self._naming, self._result = anchor, naming, result
        self._count = 0

    def __call__(self, operator: str, *inputs: ir.Value | None, **attributes: Any) -> ir.Value:
        return self._add(ir.node(operator, inputs, attributes)).outputs[0]

    def constant(self, ending: str, array: Any) -> ir.Value:
        return add_constant(self.graph, f"{self._anchor.name}_{ending}", np.array(array, order="C"))

    def split(self, whole: ir.Value, sizes: ir.Value, axis: int, olds: Sequence[ir.Value]) -> None:
        """Cuts `whole` into pieces that take the places of `olds`."""
        node = self._add(ir.node("Split", [whole, sizes], {"axis": axis}, num_outputs=len(olds)))
        for piece, old in zip(node.outputs, olds, strict=True):
            piece.name, piece.type, piece.shape = old.name, old.type, old.shape
            old.replace_all_uses_with(piece)

    def replace(self, result: ir.Value) -> None:
        """Removes the anchor, whose first result's name and readers go to `result`."""
        anchor = self._anchor
        ir.convenience.replace_nodes_and_values(
            self.graph, anchor, [anchor], [], anchor.outputs[:1], [result]
        )

    def _add(self, node: ir.Node) -> ir.Node:
        node.name = f"{self._anchor.name}_{self._naming.format(op=node.op_type, index=self._count)}"
        node.outputs[0].name = f"{node.name}_{self._result}"
        node.metadata_props.update(self.metadata)
        self._anchor.prepend(node)
        self._count += 1
        return node
