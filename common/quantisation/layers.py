"""Finds the products that TensorRT can run in 8 bits, and groups those that change together."""

import collections
import functools
from collections.abc import Collection, Mapping
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from enginesmith.common.base.errors import InputError
from enginesmith.common.graph.modules import label
from enginesmith.common.graph.products import is_product
from enginesmith.common.precision.formats import FP8, FP32, Scaled
from enginesmith.common.precision.fusions import attention_products
from enginesmith.common.precision.operators import READS_ONLY_SHAPE

_FP8_CHANNELS = 16  # TensorRT 10.3 has FP8 convolutions only for multiples of this.
_FP8_TAPS = 32
# These give s times the result for s times the input, so a channel's factor can pass through.
_HOMOGENEOUS = frozenset({"LeakyRelu", "MaxPool", "Relu"})

Slot = tuple[ir.Node, int]  # One of a node's inputs


@dataclass(frozen=True, eq=False)
class Weight:
    """One stored weight, and every product that reads it in one way."""

    array: np.ndarray
    nodes: tuple[ir.Node, ...]

    @property
    def output_axis(self) -> int:
        first = self.nodes[0]
        return int(first.op_type != "Conv" and not first.attributes.get_int("transB"))

    def as_matrix(self, groups: int) -> np.ndarray:
        """(groups, outputs of a group, inputs of one output)"""
        moved = np.moveaxis(self.array, self.output_axis, 0)
        return moved.reshape(groups, len(moved) // groups, -1)

    def from_matrix(self, matrix: np.ndarray) -> np.ndarray:
        moved = np.moveaxis(self.array, self.output_axis, 0)
        return np.ascontiguousarray(np.moveaxis(matrix.reshape(moved.shape), 0, self.output_axis))

    @functools.cached_property
    def biases(self) -> list[Slot]:
        """Where each product's bias is, or could be. None of them, unless all have a place."""
        slots = [_bias_slot(node, self.array.shape[self.output_axis]) for node in self.nodes]
        return [slot for slot in slots if slot] if all(slots) else []


@dataclass(frozen=True, eq=False)
class Layer:
    """Weights that read the same tensors in the same way, as an attention's three do."""

    weights: tuple[Weight, ...]

    @functools.cached_property
    def nodes(self) -> list[ir.Node]:
        return [node for weight in self.weights for node in weight.nodes]

    @functools.cached_property
    def inputs(self) -> list[ir.Value]:
        return list(dict.fromkeys(filter(None, (node.inputs[0] for node in self.nodes))))

    @property
    def is_dense(self) -> bool:
        return self.nodes[0].op_type in ("Gemm", "MatMul")

    @property
    def groups(self) -> int:
        return self.nodes[0].attributes.get_int("group", 1)

    @functools.cached_property
    def feeding_convolutions(self) -> list[ir.Node]:
        """Those whose weights can take a factor for each input channel, if every input has one."""
        found = [_sole_convolution(value, self.nodes) for value in self.inputs]
        return [node for node in found if node] if all(found) else []

    @property
    def can_be_smoothed(self) -> bool:
        """A Mul before a dense layer joins its neighbours' kernel. Between convolutions it would
        stop one from handing 8 bits to the next, so there it has to be folded away.
        """
        return self.is_dense or (
            self.nodes[0].op_type == "Conv" and bool(self.feeding_convolutions)
        )


def find_layers(
    model: ir.Model, to: Scaled, barred: Collection[ir.Node]
) -> tuple[list[Layer], dict[ir.Node, str]]:
    """The layers, in graph order, and why each other product that is not `barred` is none."""
    attention, refused = attention_products(model), {}
    readers: dict[object, list[ir.Node]] = collections.defaultdict(list)
    arrays = {}
    for node in (n for n in model.graph.all_nodes() if is_product(n) and n not in barred):
        source, array = _weight(node.inputs[1])
        if node in attention and array is None:
            refused[node] = "lies inside an attention, which TensorRT runs as one FP16 kernel"
        elif node.graph is not model.graph:
            refused[node] = "lies inside an If or a Loop"
        elif reason := _obstacle(node, array, to):
            refused[node] = reason
        else:
            way = source, node.op_type, *(node.attributes.get_int(a) for a in ("group", "transB"))
            readers[way].append(node)
            arrays[way] = array
    alike: dict[object, list[Weight]] = collections.defaultdict(list)
    for way, nodes in readers.items():  # type: ignore[assignment]
        weight, first = Weight(np.asarray(arrays[way]), tuple(nodes)), nodes[0]
        kernel = first.op_type, weight.array.shape[2:], first.attributes.get_int("group", 1)
        alike[frozenset(node.inputs[0] for node in nodes), kernel].append(weight)
    return [Layer(tuple(weights)) for weights in alike.values()], refused


def nothing_to_quantise(to: Scaled, refused: Mapping[ir.Node, str], has_pins: bool) -> InputError:
    causes = [f"The {label(node)} cannot: {why}." for node, why in refused.items()]
    causes += ["Others are pinned."] if has_pins else []
    return InputError(
        f"No node of the graph can be {to}. That takes a Conv, ConvTranspose, Gemm or MatMul with "
        f"a stored float32 weight. {' '.join(causes[:2])}".rstrip()
    )


def residuals(model: ir.Model, layers: Collection[Layer]) -> dict[ir.Node, int]:
    """The sums that TensorRT fuses into an 8-bit convolution, each with its other input.

    That input has to be in 8 bits too, or the sum cannot be. It matters only where a convolution
    reads the sum, or that input, in 8 bits.
    """
    convolutions = {node for layer in layers for node in layer.nodes if not layer.is_dense}
    read = {node.inputs[0] for node in convolutions}
    found = {}
    for node, index in sums(model, convolutions).items():
        after = [node, *(reader for reader in node.successors() if reader.op_type in _HOMOGENEOUS)]
        if node.inputs[index] in read or any(reader.outputs[0] in read for reader in after):
            found[node] = index
    return found


def sums(model: ir.Model, convolutions: Collection[ir.Node]) -> dict[ir.Node, int]:
    """Each Add of one of these results and a tensor of its shape, with that tensor's place."""
    found = {}
    for node in (node for node in model.graph if node.op_type == "Add"):
        for index in (1, 0):
            own, other = node.inputs[1 - index], node.inputs[index]
            assert own is not None and other is not None
            is_data = not other.is_initializer() and other is not own and _alike(own, other)
            if own.producer() in convolutions and _readers(own) == [node] and is_data:
                found[node] = index
                break
    return found


def _alike(first: ir.Value, second: ir.Value) -> bool:
    if first.shape is None or second.shape is None:
        return True
    sides = zip(first.shape, second.shape, strict=False)
    return len(first.shape) == len(second.shape) and all(
        a == b or 1 not in (a, b) for a, b in sides
    )


def _obstacle(node: ir.Node, array: np.ndarray | None, to: Scaled) -> str | None:
    data, groups = node.inputs[0], node.attributes.get_int("group", 1)
    if node.op_type not in ("Conv", "ConvTranspose", "Gemm", "MatMul"):
        return f"TensorRT has no {to} form of the operator"
    if array is None or data is None or data.is_initializer():
        return "its second operand is no stored weight"
    if array.dtype != FP32.dtype.numpy() or not array.size or not np.isfinite(array).all():
        return "its weight is not finite float32"
    if node.op_type in ("Gemm", "MatMul"):
        is_plain = array.ndim == 2 and not node.attributes.get_int("transA")
        if is_plain and to == FP8 and min(array.shape) < _FP8_CHANNELS:
            return f"an FP8 dense layer has at least {_FP8_CHANNELS} inputs and outputs"
        return None if is_plain else "it is no plain product of rows and one matrix"
    if node.op_type == "ConvTranspose" and (to == FP8 or groups > 1):
        return f"TensorRT has no {to} form of such a transposed convolution"
    is_uneven = any(side % _FP8_CHANNELS for side in array.shape[:2])
    if to == FP8 and (groups > 1 or array.ndim != 4 or is_uneven):
        return f"an FP8 convolution is 2-D, has no groups, and has channels in {_FP8_CHANNELS}s"
    if to == FP8 and array[0, 0].size > _FP8_TAPS:
        return f"an FP8 convolution's kernel has at most {_FP8_TAPS} taps"
    return None


def _weight(value: ir.Value | None) -> tuple[object, np.ndarray | None]:
    """What tells a stored weight from others, and its array, also behind a Transpose."""
    if value is not None and value.is_initializer() and value.const_value is not None:
        return value, value.const_value.numpy()
    if (
        value is None
        or not (node := value.producer())
        or node.op_type not in ("Identity", "Transpose")
    ):
        return None, None
    source, array = _weight(node.inputs[0])
    if array is None or node.op_type == "Identity":
        return source, array
    order = node.attributes.get_ints("perm")
    return (source, order and tuple(order)), array.transpose(order)


def _readers(value: ir.Value) -> list[ir.Node | None]:
    """None stands for the graph's caller."""
    nodes = [node for node in value.consumers() if node.op_type not in READS_ONLY_SHAPE]
    return [*nodes, *([None] if value.is_graph_output() else [])]


def _bias_slot(node: ir.Node, outputs: int) -> Slot | None:
    if node.op_type == "MatMul":
        add, *others = _readers(node.outputs[0]) or [None]
        if add is None or others or add.op_type != "Add" or add.graph is not node.graph:
            return None
        slot = add, int(add.inputs[0] is node.outputs[0])
    else:
        slot = node, 2
        if any(node.attributes.get_float(factor, 1.0) != 1 for factor in ("alpha", "beta")):
            return None
    if (bias := [*slot[0].inputs, None][slot[1]]) is None:
        return slot
    return slot if bias.is_initializer() and bias.shape == (outputs,) else None


def _sole_convolution(value: ir.Value, readers: Collection[ir.Node]) -> ir.Node | None:
    """The convolution that makes `value`, if nothing but `readers` would notice a factor."""
    while set(_readers(value)) <= set(readers) and (node := value.producer()):
        if node.op_type == "Conv":
            is_stored = all(v is None or v.is_initializer() for v in node.inputs[1:])
            return node if is_stored else None
        if node.op_type not in _HOMOGENEOUS or node.inputs[0] is None:
            break
        value, readers = node.inputs[0], [node]
    return None
