"""Counts multiply-adds."""

import math
from collections.abc import Sequence

import numpy as np
import onnx_ir as ir

# Linear in each of their first two inputs, so a factor can be moved through them.
BILINEAR = frozenset({"Conv", "ConvTranspose", "Einsum", "Gemm", "MatMul"})
_RECURRENT = frozenset({"GRU", "LSTM", "RNN"})
PRODUCTS = BILINEAR | _RECURRENT | {"Attention", "DeformConv"}


def is_product(node: ir.Node) -> bool:
    return not node.domain and node.op_type in PRODUCTS


def multiply_adds(node: ir.Node, inputs: Sequence[np.ndarray], result: np.ndarray) -> int:
    """The work of one execution of a node for which `is_product` holds."""
    first = inputs[0]
    if node.op_type in ("Conv", "DeformConv"):
        return result.size * math.prod(inputs[1].shape[1:])
    if node.op_type == "ConvTranspose":
        return first.size * math.prod(inputs[1].shape[1:])
    if node.op_type == "MatMul":
        return result.size * first.shape[-1]
    if node.op_type == "Gemm":
        return result.size * first.shape[0 if node.attributes.get_int("transA") else 1]
    if node.op_type == "Attention":
        return (first.size + result.size) * inputs[1].shape[-2]
    if node.op_type in _RECURRENT:
        return first.shape[0] * first.shape[1] * (inputs[1].size + inputs[2].size)
    return result.size * _contracted(str(node.attributes.get_string("equation")), inputs)


def _contracted(equation: str, inputs: Sequence[np.ndarray]) -> int:
    """How many terms an Einsum adds for each element of its result."""
    terms, arrow, kept = equation.replace(" ", "").partition("->")
    sides: dict[str, int] = {}
    for term, array in zip(terms.split(","), inputs, strict=True):
        before, _, after = term.partition("...")
        sides |= zip(before, array.shape, strict=False)
        sides |= zip(after[::-1], array.shape[::-1], strict=False)
    summed = (k for k in sides if (k not in kept if arrow else terms.count(k) > 1))
    return math.prod(sides[letter] for letter in summed)
