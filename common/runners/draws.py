"""Random numbers that every runner draws alike, so that a random model equals itself."""

import collections
import functools
import zlib
from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from enginesmith.common.base.arrays import Arrays, as_bytes


class Draws:
    """Those of one run. They follow from its inputs, so each sample has noise of its own.

    A draw is known by its distribution, its shape and how many like it came before. Exporters and
    converters keep these, and do not keep names or the order of unrelated nodes.
    """

    def __init__(self, inputs: Arrays) -> None:
        self._inputs = inputs
        self._counts: collections.Counter[tuple[int, ...]] = collections.Counter()

    def normal(self, shape: Sequence[int]) -> np.ndarray:
        return np.asarray(self._generator(0, shape).standard_normal(tuple(shape), np.float32))

    def uniform(self, shape: Sequence[int]) -> np.ndarray:
        return np.asarray(self._generator(1, shape).random(tuple(shape), np.float32))

    def classes(self, weights: np.ndarray, count: int) -> np.ndarray:
        """(rows, count) indices into the last axis of `weights` (rows, classes)."""
        edges = np.cumsum(weights, axis=1, dtype=np.float64)
        drawn = self.uniform((len(weights), count)) * edges[:, -1:]
        return (drawn[:, :, None] >= edges[:, None, :-1]).sum(axis=2)

    @functools.cached_property
    def _seed(self) -> int:
        return sum(zlib.crc32(as_bytes(array)) for array in self._inputs.values())

    def _generator(self, kind: int, shape: Sequence[int]) -> np.random.Generator:
        key = kind, *map(int, shape)
        self._counts[key] += 1
        return np.random.default_rng([self._seed, self._counts[key], *key])


def drawn(node: ir.Node, draws: Draws, arguments: Sequence[Any]) -> list[Any]:
    """The results of a node for which `is_random` holds."""
    given, first = node.attributes, arguments[0] if arguments else None
    shape = given.get_ints("shape", ()) if first is None else first.shape
    dtype = np.dtype(np.float32) if first is None else first.dtype
    if node.op_type == "Dropout":
        return _dropout(draws, *arguments)[: len(node.outputs)]
    if node.op_type == "Bernoulli":
        result = draws.uniform(shape) < first
    elif node.op_type == "Multinomial":
        logits, dtype = np.asarray(first, np.float64), np.dtype(np.int32)
        weights = np.exp(logits - logits.max(axis=1, keepdims=True))
        result = draws.classes(weights, given.get_int("sample_size", 1))
    elif "Normal" in node.op_type:
        result = given.get_float("mean", 0.0) + given.get_float("scale", 1.0) * draws.normal(shape)
    else:
        low, high = given.get_float("low", 0.0), given.get_float("high", 1.0)
        result = low + (high - low) * draws.uniform(shape)
    asked = given.get_int("dtype")
    return [np.asarray(result).astype(ir.DataType(asked).numpy() if asked else dtype)]


def _dropout(draws: Draws, data: np.ndarray, ratio: Any, training: np.ndarray) -> list[Any]:
    kept = 1 - (0.5 if ratio is None else float(ratio)) if training else 1
    mask = np.asarray(draws.uniform(data.shape) < kept) if kept < 1 else np.ones(data.shape, bool)
    return [np.asarray(data.astype(np.float64) * mask / kept).astype(data.dtype), mask]
