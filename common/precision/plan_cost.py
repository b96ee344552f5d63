"""What a plan costs in an engine, relative to another: its kernels, and the bytes that they write.

It follows the builder's fusions. A change of type inside a fused kernel is free, so a norm or a
GELU in FP32 costs nothing, and only a tensor that is stored between kernels has a width.
"""

import collections
from dataclasses import dataclass

import onnx_ir as ir

from enginesmith.common.graph.products import is_counted
from enginesmith.common.precision.fusions import attentions
from enginesmith.common.precision.layout import Layout, from_constants
from enginesmith.common.precision.operators import floats
from enginesmith.common.precision.plan import Plan
from enginesmith.common.runners.survey import Survey

_BYTES_PER_KERNEL = 1.5e6  # An H100 writes this much in the time that it takes to start a kernel.
_VIEWS = frozenset({"Dropout", "Flatten", "Identity", "Reshape", "Squeeze", "Unsqueeze"})
# These can be done to a product's result before it is stored.
_ELEMENTWISE = frozenset(
    {"Abs", "Add", "Cast", "Clip", "Div", "Elu", "Erf", "Exp", "Gelu", "HardSigmoid", "HardSwish"}
    | {"LeakyRelu", "Max", "Min", "Mul", "Neg", "PRelu", "Pow", "Relu", "Sigmoid", "Sub", "Tanh"}
)
_APART = ("Pool", "Resize", "GridSample", "TopK", "NonMaxSuppression", "NonZero")


@dataclass(frozen=True)
class Cost:
    kernels: float
    written_bytes: float

    def __float__(self) -> float:
        return self.kernels * _BYTES_PER_KERNEL + self.written_bytes


class PlanCost:
    def __init__(self, layout: Layout, survey: Survey) -> None:
        """`survey` is of the FP32 graph."""
        self._layout, self._survey = layout, survey
        known = from_constants(layout.model)
        self._nodes = [n for n in survey.calls if n not in known and n.op_type not in _VIEWS]
        self._attentions = [c for c in attentions(layout.model) if c[0] in survey.calls]
        self._readers: dict[ir.Value, list[ir.Node]] = collections.defaultdict(list)
        for node in self._nodes:
            for value in filter(None, map(_behind_views, node.inputs)):
                if not value.is_initializer() and value.producer() not in known:
                    self._readers[value].append(node)
        self._outputs = set(map(_behind_views, layout.model.graph.outputs))
        self._groupings: dict[tuple[bool, ...], dict[ir.Node, ir.Node]] = {}

    def __call__(self, plan: Plan) -> Cost:
        slots, narrow = self._layout.slots, self._layout.narrow
        narrowed = {node for node in slots if plan.format_of(node) == narrow}
        # An attention is one kernel only if both of its products are narrow.
        fused = tuple({chain[0], chain[-1]} <= narrowed for chain in self._attentions)
        if fused not in self._groupings:
            self._groupings[fused] = self._grouped(fused)
        heads, runs = self._groupings[fused], self._survey.runs
        kernels, written = sum(self._survey.calls[n] for n in set(heads.values())) / runs, 0.0
        for value in {*self._readers, *filter(None, self._outputs)}:
            maker, size = value.producer(), self._survey.written[value] / runs
            later = [n for n in self._readers[value] if heads[n] is not heads.get(maker)]  # type: ignore[arg-type]
            wants_half = {node in narrowed for node in later} | {
                False for _ in {value} & self._outputs
            }
            is_half = bool(floats([value])) and (maker in narrowed or wants_half == {True})
            is_half = is_half and maker is not None and wants_half != {False}
            if maker and wants_half:
                written += size / 2 if is_half else size
            # A product cannot convert what it reads.
            if floats([value]) and any(is_counted(n) and (n in narrowed) != is_half for n in later):
                kernels, written = kernels + 1, written + (size if is_half else size / 2)
        return Cost(kernels, written)

    def _grouped(self, fused: tuple[bool, ...]) -> dict[ir.Node, ir.Node]:
        """Each node's kernel, by the first node in it."""
        chains = (chain for chain, is_one in zip(self._attentions, fused, strict=True) if is_one)
        inside = {node: chain[0] for chain in chains for node in chain}
        heads: dict[ir.Node, ir.Node] = {}
        order = {node: index for index, node in enumerate(self._nodes)}
        for node in self._nodes:
            sources = [v for v in map(_behind_views, node.inputs) if v and v.producer() in heads]
            heads[node] = inside.get(node, node)
            if node in inside or is_counted(node) or node.op_type.endswith(_APART) or not sources:
                continue
            last = max(sources, key=lambda value: order[heads[value.producer()]])  # type: ignore[index]
            head = heads[last.producer()]  # type: ignore[index]
            if not is_counted(head):
                heads[node] = node if head.op_type.endswith(_APART) else head
            elif head not in inside and node.op_type in _ELEMENTWISE:
                others = (n for n in self._readers[last] if n.op_type not in _ELEMENTWISE)
                heads[node] = node if next(others, None) else head
        return heads


def _behind_views(value: ir.Value | None) -> ir.Value | None:
    while value is not None and (node := value.producer()) and node.op_type in _VIEWS:
        value = node.inputs[0]
    return value
