"""Counts multiply-adds."""

import math
import re
from collections.abc import Sequence

import numpy as np
import onnx
import onnx_ir as ir

# Linear in each of their first two inputs, so a factor can be moved through them.
BILINEAR = frozenset({"Conv", "ConvTranspose", "Einsum", "Gemm", "MatMul"})
_RECURRENT = frozenset({"GRU", "LSTM", "RNN"})
PRODUCTS = BILINEAR | _RECURRENT | {"Attention", "DeformConv"}


def is_product(node: ir.Node) -> bool:
    return not node.domain and node.op_type in PRODUCTS


def is_standard(node: ir.Node) -> bool:
    """ONNX Runtime keeps a few operators of its own in the default domain."""
    return not node.domain and onnx.defs.has(node.op_type)


def is_counted(node: ir.Node) -> bool:
    """Whether `multiply_adds` knows the node's work. Only products are planned as such."""
    return is_product(node) or node.op_type in _FUSED


def is_opaque(node: ir.Node) -> bool:
    """A vendor's operator that may hold any amount of work."""
    return bool(node.domain) and not is_counted(node) and not _NO_PRODUCT.search(node.op_type)


def multiply_adds(node: ir.Node, inputs: Sequence[np.ndarray], result: np.ndarray) -> int:
    """The work of one execution of a node for which `is_counted` holds."""
    first = inputs[0]
    if not is_product(node):
        return _FUSED[node.op_type](node, inputs, result)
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


def padding_before(
    node: ir.Node, sides: Sequence[int], window: Sequence[int], results: Sequence[int]
) -> list[int]:
    """Of each axis, for a node that slides a `window` over `sides` and gives so many `results`."""
    if pads := node.attributes.get_ints("pads"):
        return list(pads[: len(sides)])
    strides, gaps = (
        node.attributes.get_ints(n, [1] * len(sides)) for n in ("strides", "dilations")
    )
    reach = np.subtract(results, 1) * strides + np.subtract(window, 1) * gaps + 1
    way = node.attributes.get_string("auto_pad") or ""
    padding = np.maximum(reach - sides, 0) * way.startswith("SAME")
    return ((padding + (way == "SAME_LOWER")) // 2).tolist()


def _dense(node: ir.Node, inputs: Sequence[np.ndarray], result: np.ndarray) -> int:
    turned = node.attributes.get_int("transA") and inputs[0].ndim > 1
    return result.size * inputs[0].shape[-2 if turned else -1]


def _sliding(node: ir.Node, inputs: Sequence[np.ndarray], result: np.ndarray) -> int:
    return result.size * math.prod(inputs[3 if node.op_type == "QLinearConv" else 1].shape[1:])


def _attention(node: ir.Node, inputs: Sequence[np.ndarray], result: np.ndarray) -> int:
    """The scores and the weighted sum, and the projections of one that has weights."""
    first, keys = inputs[0], inputs[1] if len(inputs) > 1 else None
    if node.op_type in ("Attention", "QAttention"):
        return math.prod(first.shape[:2]) * inputs[1].size + 2 * result.size * first.shape[1]
    return 2 * result.size * (first if keys is None else keys).shape[1]


def _linear_model(node: ir.Node, inputs: Sequence[np.ndarray], _result: np.ndarray) -> int:
    return math.prod(inputs[0].shape[:-1]) * len(node.attributes.get_floats("coefficients", ()))


# ONNX Runtime's own operators, those of `ai.onnx.ml`, and the standard ones on integers.
_FUSED = {
    **dict.fromkeys(("FusedMatMul", "FusedGemm", "GemmFastGelu", "TransposeMatMul"), _dense),
    **dict.fromkeys(("MatMulNBits", "MatMulInteger", "MatMulIntegerToFloat", "QGemm"), _dense),
    **dict.fromkeys(("QLinearMatMul", "DynamicQuantizeMatMul"), _dense),
    **dict.fromkeys(("FusedConv", "NhwcConv", "ConvInteger", "QLinearConv"), _sliding),
    **dict.fromkeys(("Attention", "QAttention", "MultiHeadAttention"), _attention),
    **dict.fromkeys(("LinearClassifier", "LinearRegressor"), _linear_model),
}
_NO_PRODUCT = re.compile("Norm(alization|alizer)?$|Gelu$|^Scaler$|^ZipMap$")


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
