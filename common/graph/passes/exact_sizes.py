"""Makes a size times a fraction come out as in Python, which computes in float64.

There 90 * 0.7 is just under 63, so PyTorch gives 62 rows. A graph's float32 gives 63.
"""

import operator
from collections.abc import Callable, Iterator
from fractions import Fraction
from typing import Any

import numpy as np
import onnx_ir as ir

from enginesmith.common.graph.constants import add_constant, constant
from enginesmith.common.graph.passes.rewrite import Rewrite, become, is_op, select

_SIZES = np.arange(1, 2**16)
_LARGEST_DENOMINATOR = 1000
_Apply = Callable[[Any, Any], Any]
_ON_SIZES = frozenset({"Add", "Cast", "Div", "Gather", "Mod", "Mul", "Slice", "Squeeze", "Sub"})
_FLOAT, _INT = ir.DataType.FLOAT, ir.DataType.INT64


class _Before:
    """Adds nodes in front of one."""

    def __init__(self, model: ir.Model, node: ir.Node) -> None:
        self._graph, self._node = model.graph, node

    def __call__(self, operator_name: str, *inputs: Any, **attributes: Any) -> ir.Value:
        name = f"{self._node.name}_exact"
        values = [
            each if isinstance(each, ir.Value) else add_constant(self._graph, name, np.array(each))
            for each in inputs
        ]
        new = ir.node(
            operator_name, values, attributes, metadata_props={**self._node.metadata_props}
        )
        self._node.prepend(new)
        return new.outputs[0]


@Rewrite
def exact_roundings(model: ir.Model) -> Iterator[ir.Node]:
    """For the module's own arithmetic, such as `math.floor(height * 0.7)`."""
    for node in select(model.graph.all_nodes(), "Cast", "Floor", "Ceil"):
        rounds = node.op_type != "Cast" or node.attributes.get_int("to") == _INT
        found = _product(node.inputs[0]) if rounds else None
        if found and not _rounds_alike(*found[1:]) and (dtype := node.outputs[0].dtype):
            add, upwards = _Before(model, node), node.op_type == "Ceil"
            exact = _rounded(add, add("Cast", found[0], to=_INT), *found[1:], upwards)
            become(node, "Identity", add("Cast", exact, to=dtype))
            yield node
    # `nearest-exact` inverts its factor as n / (n * factor).
    for node in select(model.graph.all_nodes(), "Div"):
        found, above = _product(node.inputs[1]), _cast_from(node.inputs[0])
        if found and above is found[0]:
            add, inverse = _Before(model, node), np.float32(1 / found[1](1, found[2]))
            become(node, "Identity", add("Cast", inverse, to=node.outputs[0].dtype))
            yield node


@Rewrite
def exact_resizes(model: ir.Model) -> Iterator[ir.Node]:
    """For a scale factor. It has to precede shape inference, which would round it wrongly too."""
    for node in _resizes(model):
        scales = constant(node.inputs[2]) if len(node.inputs) > 2 else None
        meant = [_meant(scale) for scale in (() if scales is None else scales)]
        fractions = {axis: scale for axis, scale in enumerate(meant) if scale and scale != 1}
        differs = (not _rounds_alike(operator.mul, f) for f in fractions.values())
        if scales is not None and all(meant) and any(differs):
            _resize_exactly(_Before(model, node), node, scales, fractions)
            yield node


@Rewrite
def exact_nearest(model: ir.Model) -> Iterator[ir.Node]:
    """For a given size: where a pixel lies on a border, Resize may take the other neighbour."""
    is_dynamic = any(
        not isinstance(n, int) for v in model.graph.inputs for n in (v.shape or ())[1:]
    )
    for node in _resizes(model):
        data, sizes = node.inputs[0], node.inputs[3] if len(node.inputs) > 3 else None
        if data is None or sizes is None or (centre := _nearest_centre(node)) is None:
            continue
        shapes = (list(value.shape or ()) for value in (data, node.outputs[0]))
        sides = list(zip(*shapes, strict=False))[2:]
        known = [isinstance(a, int) and isinstance(b, int) for a, b in sides]
        if not sides or not (all(known) or is_dynamic):
            continue
        if all(known) and not any(b % a and a % b for a, b in sides):
            continue
        add = _Before(model, node)
        for axis in range(2, 2 + len(sides)):
            before, after = add("Gather", add("Shape", data), axis), add("Gather", sizes, axis)
            ratio = add("Div", *(add("Cast", side, to=_FLOAT) for side in (before, after)))
            data = add("Gather", data, _nearest(add, before, after, ratio, centre), axis=axis)
        become(node, "Identity", data)
        yield node


def _resize_exactly(
    add: _Before, node: ir.Node, scales: np.ndarray, fractions: dict[int, Fraction]
) -> None:
    data, said = node.inputs[0], {name: given.value for name, given in node.attributes.items()}
    shape = add("Shape", data)
    before = [add("Gather", shape, axis) for axis in range(len(scales))]
    after = list(before)
    for axis, fraction in fractions.items():
        after[axis] = _rounded(add, before[axis], operator.mul, fraction)
    sizes = add("Concat", *(add("Unsqueeze", size, [0]) for size in after), axis=0)

    if (centre := _nearest_centre(node)) is not None:
        for axis, fraction in fractions.items():
            indices = _nearest(add, before[axis], after[axis], np.float32(1 / fraction), centre)
            data = add("Gather", data, indices, axis=axis)
        become(node, "Identity", data)
    elif said.get("coordinate_transformation_mode") == "align_corners":  # Only the sizes count.
        node.resize_inputs(4)
        node.replace_input_with(2, None)
        node.replace_input_with(3, sizes)
    else:  # Scales that err upwards never give too few pixels.
        is_low = [float(scale) < fractions.get(axis, 1) for axis, scale in enumerate(scales)]
        ample = np.where(is_low, np.nextafter(scales, np.float32(np.inf)), scales)
        resized = add("Resize", data, np.zeros(0, np.float32), ample, **said)
        become(node, "Identity", add("Slice", resized, [0] * len(scales), sizes))


def _resizes(model: ir.Model) -> list[ir.Node]:
    return [n for n in select(model.graph.all_nodes(), "Resize") if "axes" not in n.attributes]


def _nearest_centre(node: ir.Node) -> float | None:
    """Where in a pixel its place is taken, if the node is one of PyTorch's two nearest modes."""
    if node.attributes.get_string("mode", "nearest") != "nearest":
        return None
    places = node.attributes.get_string("coordinate_transformation_mode", "half_pixel")
    return 0.0 if places == "asymmetric" else 0.5


def _nearest(add: _Before, before: Any, after: Any, ratio: Any, centre: float) -> ir.Value:
    """PyTorch multiplies by the ratio, where Resize divides by its inverse."""
    places = add("Add", add("Cast", add("Range", 0, after, 1), to=_FLOAT), np.float32(centre))
    indices = add("Cast", add("Floor", add("Mul", places, ratio)), to=_INT)
    return add("Min", indices, add("Sub", before, 1))


def _product(value: ir.Value | None) -> tuple[ir.Value, _Apply, Fraction] | None:
    """The size, the operation and the number that a value is made of."""
    node = value.producer() if value else None
    if not is_op(node, "Mul", "Div"):
        return None
    for size, other in (node.inputs, node.inputs[::-1])[: 2 if node.op_type == "Mul" else 1]:
        whole, number = _cast_from(size), constant(other)
        if whole and number is not None and not number.ndim and _is_a_size(whole):
            apply = operator.mul if node.op_type == "Mul" else operator.truediv
            return (whole, apply, meant) if (meant := _meant(number)) else None
    return None


def _cast_from(value: ir.Value | None) -> ir.Value | None:
    return cast.inputs[0] if value and is_op(cast := value.producer(), "Cast") else None


def _meant(number: np.ndarray) -> Fraction | None:
    """The simple fraction that a float32 stands for."""
    if number.dtype.kind != "f" or not 0 < number < np.inf:
        return None
    fraction = Fraction(float(number)).limit_denominator(_LARGEST_DENOMINATOR)
    return fraction if np.float32(float(fraction)) == np.float32(number) else None


def _rounds_alike(apply: _Apply, number: Fraction) -> bool:
    single = np.float32(float(number))
    wanted = apply(_SIZES, float(number))
    # A runtime may compute in either precision.
    found = apply(_SIZES.astype(np.float32), single), apply(_SIZES, float(single))
    return all((end(wanted) == end(each)).all() for each in found for end in (np.floor, np.ceil))


def _rounded(
    add: _Before, size: ir.Value, apply: _Apply, number: Fraction, upwards: bool = False
) -> ir.Value:
    """Python's result, in whole numbers. It misses an exact one by a last bit, at some sizes."""
    top, bottom = apply(1, number).as_integer_ratio()
    multiples = _SIZES[bottom - 1 :: bottom]
    off = apply(multiples, float(number)) - multiples // bottom * top
    # The error grows with the size and the last bit doubles, so each octave has one span at most.
    edges = np.flatnonzero(np.diff(off > 0 if upwards else off < 0, prepend=False, append=False))
    product = add("Add", add("Mul", size, top), bottom - 1 if upwards else 0)
    if len(edges):
        starts, ends = multiples[edges[::2]], multiples[edges[1::2] - 1] + 1
        # TensorRT's sizes are safest in plain arithmetic: each of these counts the edges passed.
        entered, left = (
            add("ReduceSum", add("Min", add("Div", size, passed), 1), keepdims=0)
            for passed in (starts, ends)
        )
        product = add("Add" if upwards else "Sub", product, add("Sub", entered, left))
    return add("Div", product, bottom)


def _is_a_size(value: ir.Value | None) -> bool:
    """One whole number, computed from a shape. Python would have it as an int."""
    if value is None or value.shape != () or not (value.dtype and value.dtype.is_integer()):
        return False
    pending, has_shape = [value], False
    while pending:
        if constant(value := pending.pop()) is None:
            if (node := value.producer()) is None or node.op_type not in {*_ON_SIZES, "Shape"}:
                return False
            has_shape |= node.op_type == "Shape"
            pending += () if node.op_type == "Shape" else filter(None, node.inputs)
    return has_shape
