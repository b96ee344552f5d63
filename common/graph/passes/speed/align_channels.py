"""Pads channels to a multiple of eight, where any other number costs a copy.

Tensor cores take half-precision channels eight at a time. The parts of a join of such a width are
written straight into it. A transposed convolution of another width is padded by TensorRT itself,
which then cuts the result down in a second pass.
"""

from collections.abc import Iterator

import numpy as np
import onnx_ir as ir

from enginesmith.common.graph.constants import add_constant, constant
from enginesmith.common.graph.passes.rewrite import Rewrite, dense_weights, private_producer, select

LANES = 8
_LEAST_WIDTH = 3 * LANES  # The padding is then under a quarter of the work.
_OUTPUT_AXES = {"Conv": 0, "ConvTranspose": 1}  # Of their weights
_KEEPING_ZERO = ("LeakyRelu", "Relu")


@Rewrite
def align_channels(model: ir.Model) -> Iterator[ir.Node]:
    padder = _Padder(model.graph)
    for conv in select(model.graph, "Conv"):
        if not (weights := dense_weights(conv)):
            continue
        width = weights[0].shape[1]
        if width < _LEAST_WIDTH or not (missing := -width % LANES):
            continue
        join, chain = private_producer(conv.inputs[0], "Concat"), _back_to_weights(conv.inputs[0])
        if join and join.attributes.get_int("axis") == 1:
            if chain := _back_to_weights(join.inputs[-1]):
                padder.widen(chain, missing)
            else:
                padder.append_zeros(join, missing, weights[0].ndim)
            _grow(join.outputs[0], missing)
        elif chain and chain[-1].op_type == "ConvTranspose":
            padder.widen(chain, missing)
        else:
            continue
        padder.pad(conv, 1, 1, missing)
        yield conv


class _Padder:
    def __init__(self, graph: ir.Graph) -> None:
        self._graph = graph
        self._padded: dict[object, ir.Value] = {}  # Shared weights stay shared.

    def pad(self, conv: ir.Node, index: int, axis: int, count: int) -> None:
        """One of its weights."""
        weight = conv.inputs[index]
        assert weight is not None
        if (key := (weight, axis, count)) not in self._padded:
            array = np.asarray(constant(weight))
            array = np.pad(array, [(0, count * (n == axis)) for n in range(array.ndim)])
            self._padded[key] = add_constant(self._graph, f"{weight.name}_aligned", array)
        conv.replace_input_with(index, self._padded[key])

    def widen(self, chain: list[ir.Node], count: int) -> None:
        for index in range(1, len(chain[-1].inputs)):
            self.pad(chain[-1], index, _OUTPUT_AXES[chain[-1].op_type] if index == 1 else 0, count)
        for node in chain:
            _grow(node.outputs[0], count)

    def append_zeros(self, join: ir.Node, count: int, rank: int) -> None:
        ends = np.array([count * (n == rank + 1) for n in range(2 * rank)], np.int64)
        last = join.inputs[-1]
        node = ir.node("Pad", [last, add_constant(self._graph, f"{join.name}_ends", ends)])
        node.name, node.outputs[0].name = f"{join.name}_pad", f"{join.name}_padded"
        self._graph.insert_before(join, node)
        join.replace_input_with(len(join.inputs) - 1, node.outputs[0])


def _grow(value: ir.Value, count: int) -> None:
    sides = list(value.shape or ())
    is_known = len(sides) > 1 and isinstance(sides[1], int)
    value.shape = ir.Shape([sides[0], sides[1] + count, *sides[2:]]) if is_known else None


def _back_to_weights(value: ir.Value | None) -> list[ir.Node]:
    """Any activation, and then the convolution, that make a value for one reader alone."""
    if node := private_producer(value, *_KEEPING_ZERO):
        return [node, *rest] if (rest := _back_to_weights(node.inputs[0])) else []
    conv = private_producer(value, *_OUTPUT_AXES)
    return [conv] if conv and dense_weights(conv) else []
