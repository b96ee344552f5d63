"""What half precision means for each operator."""

import functools
from collections.abc import Iterable

import onnx
import onnx_ir as ir

from enginesmith.common.graph.files import subgraphs

FLOAT, HALF = ir.DataType.FLOAT, ir.DataType.FLOAT16
HALF_MAX = 65504.0
HALF_SMALLEST_NORMAL = 2.0**-14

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
# Inputs that the schema lets be half, but that are settings and not data.
_SETTINGS = {("Resize", 1), ("Dropout", 1)}


def floats(values: Iterable[ir.Value | None]) -> list[ir.Value]:
    """The float32 tensors among a node's inputs or outputs."""
    return [v for v in values if v is not None and v.type == ir.TensorType(FLOAT)]


def has_precision(node: ir.Node) -> bool:
    """Whether the node is one for a plan to decide on."""
    if node.op_type in _TAKES_EITHER and not node.domain:
        return bool(floats(node.outputs))
    return bool(floats(node.inputs) or floats(node.outputs))


def is_exact(node: ir.Node) -> bool:
    return node.op_type in _EXACT and not node.domain


def takes_either(node: ir.Node) -> bool:
    return node.op_type in _TAKES_EITHER and not node.domain


def half_slots(node: ir.Node, opset: int) -> tuple[list[int], list[int]] | None:
    """The inputs and outputs that are half when the node is; None if it has no FP16 form."""
    values = [v for v in (*node.inputs, *node.outputs) if v is not None and v.name]
    if node.domain or node.op_type in _ALWAYS_FP32 or subgraphs(node):
        return None
    if not all(isinstance(value.type, ir.TensorType) for value in values):
        return None
    slots = []
    for side, present in zip(
        _allows_half(node.op_type, opset), (node.inputs, node.outputs), strict=True
    ):
        # The last formal parameter stands for all the variadic ones.
        slots.append(
            [i for i, v in enumerate(present) if floats([v]) and side[min(i, len(side) - 1)]]
        )
    inputs = (
        [] if takes_either(node) else [i for i in slots[0] if (node.op_type, i) not in _SETTINGS]
    )
    return (inputs, slots[1]) if inputs or slots[1] else None


@functools.cache
def _allows_half(op_type: str, opset: int) -> tuple[list[bool], list[bool]]:
    try:
        schema = onnx.defs.get_schema(op_type, opset)
    except onnx.defs.SchemaError:
        return [False], [False]
    inputs, outputs = (
        ["tensor(float16)" in formal.types for formal in side]
        for side in (schema.inputs, schema.outputs)
    )
    return inputs, outputs
