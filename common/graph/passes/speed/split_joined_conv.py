"""A convolution of tensors joined along their channels is the sum of one convolution of each.

That pays in two cases. A part that every step of a loop joins in again is then convolved once.
And a part with other readers has to be copied into the join, which is more to write than a second
result if that is under half as wide. TensorRT fuses the sum into the convolution.
"""

import collections
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from enginesmith.common.graph.constants import add_constant, constant
from enginesmith.common.graph.passes.rewrite import Rewrite

LARGE_JOIN = 2**20  # Elements. With fewer, one more launch costs more than is saved.


@dataclass(frozen=True)
class _Part:
    """Equal parts give equal results."""

    value: ir.Value
    weight: ir.Value
    channels: range
    geometry: str


@Rewrite
def split_joined_conv(model: ir.Model) -> Iterator[ir.Node]:
    joined = {node: parts for node in model.graph if (parts := _parts(node))}
    counts = collections.Counter(part for parts in joined.values() for part in parts)
    splitter = _Splitter(model.graph)
    for conv, parts in joined.items():
        apart = [part for part in parts if counts[part] > 1]
        copied = [part for part in parts if len(part.value.uses()) > 1]
        is_wide = _size(conv.inputs[0]) > 2 * _size(conv.outputs[0])
        if not apart and len(parts) == 2 and is_wide:
            apart = copied[:1]
        if 0 < len(apart) < len(parts):
            splitter.split(conv, apart, [part for part in parts if part not in apart])
            yield conv


class _Splitter:
    def __init__(self, graph: ir.Graph) -> None:
        self._graph = graph
        self._weights: dict[object, ir.Value] = {}  # Shared weights stay shared.
        self._results: dict[object, ir.Value] = {}
        self._now: dict[ir.Value, ir.Value] = {}  # What took the place of a convolution's result

    def split(self, conv: ir.Node, apart: Sequence[_Part], rest: Sequence[_Part]) -> None:
        tape, biases, result = ir.tape.Tape(), list(conv.inputs[2:]), conv.outputs[0]
        if (key := (*apart, *biases)) not in self._results:
            self._results[key] = self._convolved(tape, conv, apart, biases)
        total = tape.op("Add", [self._convolved(tape, conv, rest, []), self._results[key]])
        for index, node in enumerate(tape.nodes):
            node.name, node.outputs[0].name = f"{conv.name}_{index}", f"{conv.name}_{index}_out"
            node.metadata_props.update(conv.metadata_props)
            if node.op_type == "Conv":
                node.outputs[0].type, node.outputs[0].shape = result.type, result.shape
        self._now[result] = total
        ir.convenience.replace_nodes_and_values(
            self._graph, conv, [conv], tape.nodes, conv.outputs, [total]
        )

    def _convolved(
        self,
        tape: ir.tape.Tape,
        conv: ir.Node,
        parts: Sequence[_Part],
        biases: Sequence[ir.Value | None],
    ) -> ir.Value:
        whole, channels = parts[0].weight, tuple(c for part in parts for c in part.channels)
        if (whole, channels) not in self._weights:
            array = np.asarray(constant(whole)).take(channels, axis=1)
            self._weights[whole, channels] = add_constant(self._graph, f"{whole.name}_part", array)
        values = [self._now.get(part.value, part.value) for part in parts]
        data = tape.op("Concat", values, {"axis": 1}) if values[1:] else values[0]
        return tape.op("Conv", [data, self._weights[whole, channels], *biases], conv.attributes)


def _parts(conv: ir.Node) -> list[_Part]:
    if conv.op_type != "Conv" or conv.domain or conv.attributes.get_int("group", 1) != 1:
        return []
    data, weight = conv.inputs[:2]
    if not (data and weight and (join := data.producer())) or constant(weight) is None:
        return []
    if join.op_type != "Concat" or len(data.uses()) > 1 or data.is_graph_output():
        return []
    if _size(data) < LARGE_JOIN or not all(map(_size, (*join.inputs, *conv.outputs))):
        return []
    if join.attributes.get_int("axis", 0) % len(data.shape or ()) != 1:
        return []
    geometry = str(sorted((name, str(given.value)) for name, given in conv.attributes.items()))
    parts, start = [], 0
    for value in filter(None, join.inputs):
        width = value.shape[1] if value.shape else None
        assert isinstance(width, int)
        parts.append(_Part(value, weight, range(start, start := start + width), geometry))
    return parts


def _size(value: ir.Value | None) -> int:
    """Of one row of a batch, or 0 if that is not known."""
    sides = list(value.shape)[1:] if value and value.shape else [0]
    return math.prod(side if isinstance(side, int) else 0 for side in sides)
