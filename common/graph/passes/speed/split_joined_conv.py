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
from enginesmith.common.graph.passes.rewrite import Builder, Rewrite, private_producer, select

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
    joined = {node: parts for node in select(model.graph, "Conv") if (parts := _parts(node))}
    counts = collections.Counter(part for parts in joined.values() for part in parts)
    splitter = _Splitter()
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
    def __init__(self) -> None:
        self._weights: dict[object, ir.Value] = {}  # Shared weights stay shared.
        self._results: dict[object, ir.Value] = {}
        self._now: dict[ir.Value, ir.Value] = {}  # What took the place of a convolution's result

    def split(self, conv: ir.Node, apart: Sequence[_Part], rest: Sequence[_Part]) -> None:
        add, biases = Builder(conv, "{index}"), conv.inputs[2:]
        if (key := (*apart, *biases)) not in self._results:
            self._results[key] = self._convolved(add, conv, apart, *biases)
        total = add("Add", self._convolved(add, conv, rest), self._results[key])
        self._now[conv.outputs[0]] = total
        add.replace(total)

    def _convolved(
        self, add: Builder, conv: ir.Node, parts: Sequence[_Part], *biases: ir.Value | None
    ) -> ir.Value:
        whole, channels = parts[0].weight, tuple(c for part in parts for c in part.channels)
        if (whole, channels) not in self._weights:
            array = np.asarray(constant(whole)).take(channels, axis=1)
            self._weights[whole, channels] = add_constant(add.graph, f"{whole.name}_part", array)
        values = [self._now.get(part.value, part.value) for part in parts]
        data = add("Concat", *values, axis=1) if values[1:] else values[0]
        result = add("Conv", data, self._weights[whole, channels], *biases, **conv.attributes)
        result.type, result.shape = conv.outputs[0].type, conv.outputs[0].shape
        return result


def _parts(conv: ir.Node) -> list[_Part]:
    data, weight = conv.inputs[:2]
    join, is_dense = private_producer(data, "Concat"), conv.attributes.get_int("group", 1) == 1
    if not (data and weight and join and is_dense) or constant(weight) is None:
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
