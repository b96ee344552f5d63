"""Turns decisions about single nodes into a whole plan with few Casts."""

import math
from collections.abc import Iterable, Mapping

import onnx_ir as ir

from enginesmith.common.graph.contract import carried_in
from enginesmith.common.graph.products import is_product
from enginesmith.common.precision import operators
from enginesmith.common.precision.formats import FP32, Format, Scaled
from enginesmith.common.precision.fusions import fused_groups
from enginesmith.common.precision.operators import (
    READS_ONLY_SHAPE,
    VIEWS,
    floats,
    is_exact,
    takes_either,
)
from enginesmith.common.precision.plan import Choice, Plan, Rescale

_TABLE = 4096  # Elements. Reading a larger weight in FP32 is a cost to weigh, not a given.
# The inputs that give an operator's result its size
_SIZES = {
    **dict.fromkeys(("ConstantOfShape", "Range"), slice(None)),
    **dict.fromkeys(("Expand", "Pad", "Reshape", "Tile", "TopK"), slice(1, 2)),
    "Slice": slice(1, None),
}


class Propagation:
    """A graph's nodes, sorted by what is to be decided about them.

    A pass-through only moves values. It is FP32 exactly when that saves a rounding: when FP32 comes
    in and FP32 is wanted after it.
    """

    def __init__(self, model: ir.Model, narrow: Format) -> None:
        self.model, self.narrow, opsets = model, narrow, model.opset_imports
        self.nodes = [node for node in model.graph.all_nodes() if operators.has_precision(node)]
        self.lacking = {
            n: why for n in self.nodes if (why := operators.why_never(narrow, n, opsets))
        }
        able = (node for node in self.nodes if node not in self.lacking)
        self.slots = {n: slots for n in able if (slots := operators.slots_in(narrow, n, opsets))}
        self.pass_throughs = {
            node for node in self.slots if is_exact(node) and not _reads_table(node)
        }
        self.fused = {node: group for group in fused_groups(model) for node in group}
        self._carried = set(carried_in(model))  # Such an input or output need not be FP32.

    def narrow_inputs(self, node: ir.Node) -> list[ir.Value]:
        """The inputs that are rounded when the node is narrow."""
        if takes_either(node):
            return floats(node.inputs)
        return floats(node.inputs[index] for index in self.slots[node][0])

    def unit_of(self, node: ir.Node) -> tuple[ir.Node, ...]:
        """The nodes that round, and change precision together with it."""
        able = (member for member in self.fused.get(node, [node]) if member in self.slots)
        return tuple(member for member in able if member not in self.pass_throughs)

    def shape_arithmetic(self) -> dict[ir.Node, str]:
        """Nodes that no input's content reaches: they cost little, and feed sizes and indices."""
        return {
            node: "computes from shapes and constants only"
            for node in from_constants(self.model)
            if node in self.slots and not is_exact(node) and not is_product(node)
        }

    def deciding_sizes(self) -> dict[ir.Node, str]:
        """Nodes whose values become a tensor's size, as a speech model's durations do."""
        found: dict[ir.Node, str] = {}
        for user in self.model.graph.all_nodes():
            pending = list(user.inputs[_SIZES.get(user.op_type, slice(0))])
            while pending:
                node = value.producer() if (value := pending.pop()) else None
                if node and node not in found and node.op_type not in READS_ONLY_SHAPE:
                    found[node] = f"decides a size at {user.name}, which rounding could change"
                    pending += node.inputs
        return {node: reason for node, reason in found.items() if node in self.slots}

    def plan(self, kept: Mapping[ir.Node, str], rescaled: Mapping[ir.Node, Rescale]) -> Plan:
        """`kept`, the rest of any fused group that it touches, and the pass_throughs in between."""
        fp32 = self.lacking | {node: reason for node, reason in kept.items() if node in self.slots}
        for product in [node for node in fp32 if _has_weights(node) and node in self.slots]:
            why = f"keeps TensorRT from rounding the weights of {product.name}"
            fp32 |= dict.fromkeys(self._shield(product, fp32), why)
        for node in list(fp32):
            for other in self.fused.get(node, ()):
                if other in self.slots:
                    fp32.setdefault(other, f"is fused with {node.name}")
        scaled = {node: rescale for node, rescale in rescaled.items() if node not in fp32}
        fp32 |= dict.fromkeys(self._passing_on(fp32.keys(), scaled), "passes FP32 values on")
        return Plan(
            self.narrow,
            {str(node.name): Choice(FP32, reason) for node, reason in fp32.items()},
            {str(node.name): rescale for node, rescale in scaled.items()},
        )

    def plan_of(
        self,
        chosen: Mapping[ir.Node, Choice],
        rescaled: Mapping[ir.Node, Rescale],
        scaled: Scaled | None,
    ) -> Plan:
        """As `plan`, with other formats too. What has to be FP32 beside another node is."""
        finer = {n: c.reason for n, c in chosen.items() if c.format.step < self.narrow.step}
        wide = self.plan(finer, rescaled)
        named = {str(node.name): choice for node, choice in chosen.items() if node in self.slots}
        between = {
            name: c for name, c in named.items() if FP32.step < c.format.step < self.narrow.step
        }
        return Plan(self.narrow, {**named, **wide.chosen, **between}, wide.rescaled, scaled)

    def _shield(self, product: ir.Node, fp32: Mapping[ir.Node, str]) -> list[ir.Node]:
        """TensorRT takes a product between two Casts as narrow, with only its sum in FP32.

        These are the nodes that have to stay FP32 after it so that it is no such product.
        """
        maker = product.inputs[0].producer() if product.inputs[0] else None
        if maker is None or maker in fp32 or maker not in self.slots:
            return []
        found = [product]
        while found[-1] is product or found[-1].op_type in (*VIEWS, "Transpose"):
            readers = found[-1].successors()
            if not readers or any(reader in fp32 or reader not in self.slots for reader in readers):
                return found[1:]
            if not (reader := next((n for n in readers if not is_product(n)), None)):
                return [] if is_product(maker) else [maker]
            found.append(reader)
        return found[1:]

    def _passing_on(
        self, fp32: Iterable[ir.Node], scaled: Mapping[ir.Node, Rescale]
    ) -> list[ir.Node]:
        kept = set(fp32)
        undecided = [node for node in self.nodes if node in self.pass_throughs and node not in kept]
        fed: set[ir.Node | None] = {None, *kept, *scaled}
        for node in undecided:
            data = [v for v in self.narrow_inputs(node) if not v.is_initializer()]
            makers = [v.producer() for v in data if v.producer() or v.name not in self._carried]
            if not data or any(maker in fed or maker not in self.slots for maker in makers):
                fed.add(node)

        wanted = set(kept)

        def wants_fp32(use: ir.Node, index: int) -> bool:
            if use in scaled:
                return index < 2 and scaled[use].shifts[index] != 0
            if use not in self.slots:
                return use.op_type not in READS_ONLY_SHAPE
            return use in wanted or (index not in self.slots[use][0] and not takes_either(use))

        for node in reversed(undecided):
            results = floats(node.outputs)
            is_shown = any(v.is_graph_output() and v.name not in self._carried for v in results)
            if is_shown or any(wants_fp32(*use) for v in results for use in v.uses()):
                wanted.add(node)
        return [node for node in undecided if node in fed and node in wanted]


def from_constants(model: ir.Model) -> dict[ir.Node, None]:
    """The nodes that no input's content reaches, in order."""
    static: set[ir.Value | None] = {None}
    found: dict[ir.Node, None] = {}
    for node in model.graph.all_nodes():
        known = all(value in static or (value and value.is_initializer()) for value in node.inputs)
        if node.op_type in READS_ONLY_SHAPE or (known and node.op_type not in ("If", "Loop")):
            static.update(node.outputs)
            found[node] = None
    return found


def _has_weights(node: ir.Node) -> bool:
    return is_product(node) and any(value.is_initializer() for value in floats(node.inputs[:2]))


def _reads_table(node: ir.Node) -> bool:
    weights = (value for value in floats(node.inputs) if value.is_initializer() and value.shape)
    return node.op_type.startswith("Gather") and any(
        math.prod(value.shape.numpy()) > _TABLE for value in weights if value.shape
    )
