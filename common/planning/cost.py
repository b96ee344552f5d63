"""What a choice of formats costs in an engine: its kernels, their bytes and their arithmetic.

It follows the builder's fusions. A change of type inside a fused kernel is free, so a norm or a
GELU in FP32 adds no kernel, and only a tensor that is stored between kernels has a width.
"""

import collections
import itertools
from collections.abc import Iterator

import onnx_ir as ir

from enginesmith.common.graph.products import is_counted
from enginesmith.common.planning.sites import OUTSIDE, Site, Sites
from enginesmith.common.planning.solver import Condition, Term
from enginesmith.common.precision.formats import BF16, FP8, FP16, FP32, INT8
from enginesmith.common.precision.fusions import attentions
from enginesmith.common.precision.operators import VIEWS, floats
from enginesmith.common.precision.propagation import from_constants
from enginesmith.common.runners.survey import Survey

# The unit is a byte. An H100 moves this many while it starts a kernel, or does one multiply-add of
# so many bits, by its data sheet. A Jetson Orin's ratios are within a third of these.
KERNEL = 1.5e6
_MULTIPLY_ADD = {32: 0.1, 16: 0.01, 8: 0.005}

# These can be done to a product's result before it is stored.
_ELEMENTWISE = frozenset(
    {"Abs", "Add", "Cast", "Clip", "Div", "Elu", "Erf", "Exp", "Gelu", "HardSigmoid", "HardSwish"}
    | {"LeakyRelu", "Max", "Min", "Mul", "Neg", "PRelu", "Pow", "Relu", "Sigmoid", "Sub", "Tanh"}
)
_APART = ("Pool", "Resize", "GridSample", "TopK", "NonMaxSuppression", "NonZero")
_WIDE, _NARROW, _EIGHT, _FLOAT = [FP32], [FP16, BF16, INT8, FP8], [INT8, FP8], [FP32, FP16, BF16]


class Costs:
    def __init__(self, sites: Sites, survey: Survey) -> None:
        """`survey` is of the FP32 graph."""
        self._sites, self._survey, model = sites, survey, sites.propagation.model
        known = from_constants(model)
        self._nodes = [n for n in survey.calls if n not in known and n.op_type not in VIEWS]
        self._attentions = [chain for chain in attentions(model) if chain[0] in survey.calls]
        self._inside = {node: chain[0] for chain in self._attentions for node in chain}
        self._readers: dict[ir.Value, list[ir.Node]] = collections.defaultdict(list)
        for node in self._nodes:
            for value in filter(None, map(_behind_views, node.inputs)):
                if not value.is_initializer() and value.producer() not in known:
                    self._readers[value].append(node)
        self._outputs = list(filter(None, map(_behind_views, model.graph.outputs)))
        self._heads = self._grouped()

    def of_kernels(self) -> Iterator[Term]:
        """Their number, and the bytes that they write."""
        survey, site = self._survey, self._sites.of
        count = sum(survey.calls[head] for head in set(self._heads.values())) / survey.runs
        yield Term(KERNEL * count, [[]])
        for first, *_, last in self._attentions:
            # With a product in FP32, the other product, the Softmax and a Transpose are kernels.
            unfused = 3 * KERNEL + 2 * survey.written[first.outputs[0]] / survey.runs
            unfused *= 2 if _is_padded(first.outputs[0]) else 1
            yield Term(unfused, [[(site(first), _WIDE)], [(site(last), _WIDE)]])
        for value in dict.fromkeys([*self._readers, *self._outputs]):
            yield from self._of_tensor(value, survey.written[value] / survey.runs)

    def of_arithmetic(self) -> Iterator[Term]:
        """With the weights that it reads."""
        survey = self._survey
        for site, formats in self._sites.options.items():
            work = sum(survey.macs[node] or survey.elements[node] for node in site) / survey.runs
            stored = {value.const_value for node in site for value in floats(node.inputs)}
            weights = sum(tensor.size for tensor in stored if tensor is not None)
            for to in formats:
                price = work * _MULTIPLY_ADD[to.dtype.bitwidth] + weights * to.dtype.itemsize
                # FP16 is as quick as BF16, and is not what was asked for.
                yield Term(price * (1.5 if to == FP16 and BF16 in formats else 1), [[(site, [to])]])
            # Nor is FP32, even where a small product in it would save the kernel of a Cast.
            yield Term(2 * KERNEL * sum(map(is_counted, site)), [[(site, _WIDE)]])

    def _of_tensor(self, value: ir.Value, size: float) -> Iterator[Term]:
        """`size` is in FP32."""
        sites, maker = self._sites, value.producer()
        head = self._heads.get(maker) if maker else None
        later = [node for node in self._readers[value] if self._heads[node] is not head]
        ends = [OUTSIDE] if value in self._outputs else []
        sinks = list(dict.fromkeys(itertools.chain(ends, *map(sites.sinks, later))))
        if not sinks or not floats([value]):
            yield Term(size if sinks and maker else 0, [[]])
            return
        sources = sites.sources(value)

        def stored_in(formats: list[object], beside: Site | None = None) -> list[Condition]:
            others = (sink for sink in sinks if sink != beside)
            return [[(a, formats), (b, formats)] for a, b in itertools.product(sources, others)]

        # A kernel that is no product can quantise what it writes. A product has to be 8-bit itself.
        apart: list[Condition] = []
        if head and _begins_a_kernel(head):
            apart = [[(sites.of(head), _FLOAT)]]
        if maker:
            yield Term(size / 4, [[]])
            yield Term(size / 4, [*apart, *([(sink, _FLOAT)] for sink in sinks)])
            yield Term(size / 2, [*stored_in([*_WIDE]), [(sink, _WIDE) for sink in sinks]])
        # A product cannot convert what it reads.
        products = list(dict.fromkeys(sites.of(node) for node in later if is_counted(node)))
        for own, other, written in ((_NARROW, _WIDE, size / 2), (_WIDE, _NARROW, size)):
            when = [
                [(product, own), *condition]
                for product in products
                for condition in (stored_in([*other], product) if maker else [[(OUTSIDE, other)]])
            ]
            yield Term(KERNEL + written, when)
        yield Term(KERNEL + size / 4, [[(p, _EIGHT), *each] for p in products for each in apart])

    def _grouped(self) -> dict[ir.Node, ir.Node]:
        """Each node's kernel, by the first node in it."""
        heads: dict[ir.Node, ir.Node] = {}
        order = {node: index for index, node in enumerate(self._nodes)}
        for node in self._nodes:
            heads[node] = self._inside.get(node, node)
            values = filter(None, map(_behind_views, node.inputs))
            made = {value: heads[n] for value in values if (n := value.producer()) and n in heads}
            if node in self._inside or _begins_a_kernel(node) or not made:
                continue
            last, head = max(made.items(), key=lambda pair: order[pair[1]])
            if not is_counted(head):
                heads[node] = node if head.op_type.endswith(_APART) else head
            elif head not in self._inside:
                is_epilogue = all(reader.op_type in _ELEMENTWISE for reader in self._readers[last])
                heads[node] = head if is_epilogue else node
        return heads


def _begins_a_kernel(node: ir.Node) -> bool:
    return is_counted(node) or node.op_type.endswith(_APART)


def _behind_views(value: ir.Value | None) -> ir.Value | None:
    while value is not None and (node := value.producer()) and node.op_type in VIEWS:
        value = node.inputs[0]
    return value


def _is_padded(scores: ir.Value) -> bool:
    """The builder copies a product's tensors to and from rows of a multiple of eight values."""
    keys = scores.shape[-1] if scores.shape else None
    return isinstance(keys, int) and keys % 8 != 0
