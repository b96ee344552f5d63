"""Seeded ways of damaging an ONNX file."""

from collections.abc import Callable, Sequence
from typing import TypeVar

import numpy as np
import onnx
from onnx import TensorProto, numpy_helper

Chance = np.random.Generator
_FLOATS = (TensorProto.FLOAT, TensorProto.FLOAT16)
_PASSING = {"Add", "Mul", "Sub", "Div", "Relu", "Sigmoid", "Tanh", "Erf", "Softmax", "Clip", "Sqrt"}
_PASSING |= {"LeakyRelu", "LayerNormalization", "InstanceNormalization"}
_ODD_BATCH = 5
_T = TypeVar("_T")


def _pick(items: Sequence[_T], chance: Chance) -> _T:
    if not items:
        raise LookupError("the graph has nothing of this kind")
    return items[int(chance.integers(len(items)))]


def weight(graph: onnx.GraphProto, chance: Chance) -> str:
    """All of a tensor, or one row of it, by anything from 1 % to its own size."""
    tensor = _pick([t for t in graph.initializer if t.data_type in _FLOATS], chance)
    array, size = numpy_helper.to_array(tensor).copy(), 10 ** chance.uniform(-2, 0.3)
    is_row = array.size > 1 and chance.random() < 0.3
    part = array[chance.integers(len(array)), ...] if is_row else array
    part += (size * np.abs(array).mean() * chance.standard_normal(part.shape)).astype(array.dtype)
    tensor.CopyFrom(numpy_helper.from_array(array, tensor.name))
    return f"{tensor.name} by {size:.2g}"


def attribute(graph: onnx.GraphProto, chance: Chance) -> str:
    """Changes that keep every shape, and so are not found by merely loading the file."""
    options = []
    for node in graph.node:
        for given in node.attribute:
            is_uneven = given.name == "pads" and len(given.ints) >= 4 and given.ints[0]
            if given.type == given.FLOAT or is_uneven or node.op_type == "Softmax":
                options.append((node, given))
    node, given = _pick(options, chance)
    if given.type == given.FLOAT:
        given.f = 0.5 if given.f != 0.5 else 0.25
    elif given.name == "pads":
        given.ints[0] -= 1
        given.ints[len(given.ints) // 2] += 1
    else:
        given.i = 1
    return f"{given.name} of {node.name}"


def input_type(graph: onnx.GraphProto, chance: Chance) -> str:
    """The input is cast back, so the file still runs on what it declares."""
    value = _pick(list(graph.input), chance)
    was = value.type.tensor_type.elem_type
    others = [TensorProto.UINT8, TensorProto.INT32, TensorProto.DOUBLE]
    value.type.tensor_type.elem_type = _pick([kind for kind in others if kind != was], chance)
    _rename_reads(graph, value.name, "cast")
    graph.node.insert(0, onnx.helper.make_node("Cast", [value.name], ["cast"], to=was))
    return value.name


def shape(graph: onnx.GraphProto, chance: Chance) -> str:
    """A dynamic axis is frozen, or a fixed one changed."""
    value = _pick(list(graph.input), chance)
    sides = list(value.type.tensor_type.shape.dim)
    side = _pick([side for side in sides if side.dim_param] or sides, chance)
    side.dim_value += 1 + int(bool(side.dim_param))
    return value.name


def swapped_outputs(graph: onnx.GraphProto, chance: Chance) -> str:
    """Of a graph with one output, the operands of a node for which their order counts."""
    if len(graph.output) == 1:
        ordered = [n for n in graph.node if n.op_type in ("Sub", "Div", "Concat") and n.input[1:]]
        node = _pick(ordered, chance)
        node.input[:] = node.input[::-1]
        return f"the operands of {node.name}"
    first, second = (graph.output[i] for i in chance.choice(len(graph.output), 2, replace=False))
    other = {first.name: second.name, second.name: first.name}
    for names in (side for node in graph.node for side in (node.input, node.output)):
        names[:] = [other.get(name, name) for name in names]
    first.name, second.name = second.name, first.name
    del graph.value_info[:]
    return " and ".join(other)


def dropped_node(graph: onnx.GraphProto, chance: Chance) -> str:
    node = _pick([node for node in graph.node if node.op_type in _PASSING], chance)
    weights, name = {tensor.name for tensor in graph.initializer}, f"{node.op_type} {node.name}"
    data = next((name for name in node.input if name not in weights), node.input[0])
    node.CopyFrom(onnx.helper.make_node("Identity", [data], node.output[:1], node.name))
    return name


def small_values(graph: onnx.GraphProto, chance: Chance) -> str:
    """As one 8-bit scale does to a detector's scores, beside its boxes."""
    gain = _pick([0, 0.8], chance)
    text = "a = Abs(y)  c = Less(a, one)  s = Mul(y, k)  z = Where(c, s, y)"
    return f"{_after(graph, chance, text, one=1, k=gain)} under 1, times {gain}"


def low_scores(graph: onnx.GraphProto, chance: Chance) -> str:
    """The logits of the rows under a threshold of 0.5."""
    text = "c = Less(y, zero)  s = Sub(y, k)  z = Where(c, s, y)"
    return f"{_after(graph, chance, text, zero=0, k=1)} under 0"


_SPOILED = "a = Abs(y)  b = Add(a, one)  s = Add(y, b)  z = Where(c, s, y)"


def on_zeros(graph: onnx.GraphProto, chance: Chance) -> str:
    """As a branch on values does, of which one side was traced."""
    text = "f = Cast<to=1>(x)  g = Abs(f)  m = ReduceMax<keepdims=0>(g)  c = Equal(m, zero)"
    text += f" {_SPOILED}"
    return f"{_after(graph, chance, text, zero=0, one=1)} on zeros"


def at_one_size(graph: onnx.GraphProto, chance: Chance) -> str:
    _pick(
        [side for side in graph.input[0].type.tensor_type.shape.dim[:1] if side.dim_param], chance
    )
    text = f"n = Shape<end=1>(x)  f = Cast<to=1>(n)  c = Equal(f, size) {_SPOILED}"
    return f"{_after(graph, chance, text, size=_ODD_BATCH, one=1)} at a batch of {_ODD_BATCH}"


def _after(graph: onnx.GraphProto, chance: Chance, nodes: str, **numbers: float) -> str:
    """An output `y` becomes `z`. `x` is the first input."""
    output = _pick([o for o in graph.output if o.type.tensor_type.elem_type == 1], chance).name
    for node in graph.node:
        for names in (node.input, node.output):
            names[:] = ["damage_y" if name == output else name for name in names]
    known = {"x": graph.input[0].name, "z": output}
    for node in onnx.parser.parse_graph(f"g () => () {{ {nodes} }}").node:
        for names in (node.input, node.output):
            names[:] = [known.get(name, f"damage_{name}") for name in names]
        graph.node.append(node)
    for name, number in numbers.items():
        graph.initializer.append(numpy_helper.from_array(np.array(number, "f"), f"damage_{name}"))
    return output


def _rename_reads(graph: onnx.GraphProto, old: str, new: str) -> None:
    for node in graph.node:
        node.input[:] = [new if name == old else name for name in node.input]


KINDS: tuple[Callable[[onnx.GraphProto, Chance], str], ...] = (
    *(weight, attribute, input_type, shape, swapped_outputs, dropped_node),
    *(weight, dropped_node),  # These have the most to choose from, and are the hardest to find.
    *(small_values, low_scores, on_zeros, at_one_size),
)
# The damage that no sample shows, with the change to a sample's arrays that does
TRIGGERS: dict[object, Callable[[np.ndarray], np.ndarray]] = {
    on_zeros: np.zeros_like,
    at_one_size: lambda array: np.resize(array, (_ODD_BATCH, *array.shape[1:])),
}
