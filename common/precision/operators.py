"""What a narrow format means for each operator."""

from collections.abc import Iterable

import onnx_ir as ir

from enginesmith.common.graph.files import subgraphs
from enginesmith.common.precision.formats import FP32, Format

# These only select or move values, so they add no rounding of their own.
_EXACT = frozenset(
    {"Abs", "Cast", "Clip", "Compress", "Concat", "ConstantOfShape", "DepthToSpace", "Dropout"}
    | {"Expand", "Flatten", "Gather", "GatherElements", "GatherND", "GlobalMaxPool", "Identity"}
    | {"Max", "MaxPool", "Min", "Neg", "Pad", "ReduceMax", "ReduceMin", "Relu", "Reshape"}
    | {"Slice", "SpaceToDepth", "Split", "Squeeze", "Tile", "Transpose", "Trilu", "Unsqueeze"}
    | {"Where"}
)
# These read either precision and give the same type whichever it was, so they need no Cast.
_TAKES_EITHER = frozenset({"ArgMax", "ArgMin", "Cast", "NonZero", "Shape", "Size"})
READS_ONLY_SHAPE = frozenset({"Shape", "Size"})
# An attribute names these operators' type, or their results are not to be rounded.
_ALWAYS_FP32 = frozenset(
    {"Bernoulli", "EyeLike", "Multinomial", "RandomNormal", "RandomNormalLike", "RandomUniform"}
    | {"RandomUniformLike", "Range", "DequantizeLinear", "QuantizeLinear", "BitCast"}
    | {"DFT", "STFT", "IsInf", "Optional"}
)
# Inputs that the schema lets be narrow, but that are settings and not data.
_SETTINGS = {("Resize", 1), ("Dropout", 1)}


def floats(values: Iterable[ir.Value | None]) -> list[ir.Value]:
    """The float32 tensors among a node's inputs or outputs."""
    return [v for v in values if v is not None and v.type == ir.TensorType(FP32.dtype)]


def has_precision(node: ir.Node) -> bool:
    """Whether the node is one for a plan to decide on."""
    if node.op_type in _TAKES_EITHER and not node.domain:
        return bool(floats(node.outputs))
    return bool(floats(node.inputs) or floats(node.outputs))


def is_exact(node: ir.Node) -> bool:
    return node.op_type in _EXACT and not node.domain


def takes_either(node: ir.Node) -> bool:
    return node.op_type in _TAKES_EITHER and not node.domain


def slots_in(narrow: Format, node: ir.Node, opset: int) -> tuple[list[int], list[int]] | None:
    """The inputs and outputs that are narrow when the node is; None if it has no such form."""
    values = [v for v in (*node.inputs, *node.outputs) if v is not None and v.name]
    if node.domain or node.op_type in _ALWAYS_FP32 or subgraphs(node):
        return None
    if not all(isinstance(value.type, ir.TensorType) for value in values):
        return None
    slots = []
    allowed = narrow.allowed_in(node.op_type, opset)
    for side, present in zip(allowed, (node.inputs, node.outputs), strict=True):
        # The last formal parameter stands for all the variadic ones.
        slots.append(
            [i for i, v in enumerate(present) if floats([v]) and side[min(i, len(side) - 1)]]
        )
    inputs = (
        [] if takes_either(node) else [i for i in slots[0] if (node.op_type, i) not in _SETTINGS]
    )
    return (inputs, slots[1]) if inputs or slots[1] else None
