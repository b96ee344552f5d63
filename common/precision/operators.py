"""What a narrow format means for each operator."""

from collections.abc import Iterable, Mapping

import onnx_ir as ir

from enginesmith.common.graph.chance import is_random
from enginesmith.common.graph.files import subgraphs
from enginesmith.common.precision.formats import BF16, FP32, Format
from enginesmith.common.precision.forms import Slots, allowed_by_schema, fails_trial

# The same values in the same order
VIEWS = frozenset({"Dropout", "Flatten", "Identity", "Reshape", "Squeeze", "Unsqueeze"})
# Their settings say which values go where.
PLACING = frozenset(
    {"Compress", "DepthToSpace", "Gather", "GatherElements", "GatherND", "Pad", "Slice"}
    | {"SpaceToDepth", "Split", "Tile", "Trilu"}
)
# These only select or move values, so they add no rounding of their own.
_EXACT = VIEWS.union(
    PLACING,
    {"Abs", "Cast", "Clip", "Concat", "ConstantOfShape", "Expand", "GlobalMaxPool", "Max"},
    {"MaxPool", "Min", "Neg", "ReduceMax", "ReduceMin", "Relu", "Transpose", "Where"},
)
# These read either precision and give the same type whichever it was, so they need no Cast.
_TAKES_EITHER = frozenset({"ArgMax", "ArgMin", "Cast", "NonZero", "Shape", "Size"})
READS_ONLY_SHAPE = frozenset({"Shape", "Size"})
# These may have a narrow form, and it would be another function.
_KEPT = {
    "BitCast": "its result depends on the type's bits",
    "Range": "it counts, and a narrow format skips numbers",
    **dict.fromkeys(("DequantizeLinear", "QuantizeLinear"), "its scale defines the quantisation"),
    **dict.fromkeys(("DFT", "MeanVarianceNormalization", "STFT"), "TensorRT has it only in FP32"),
}
# ONNX has these in BF16, and TensorRT's builder refuses them so.
_NO_BF16 = frozenset(
    {"ConvTranspose", "DeformConv", "GRU", "GridSample", "HardSwish", "LpNormalization", "LpPool"}
    | {"Mish", "NonMaxSuppression", "RoiAlign"}
)
# An attribute names these operators' type, and the conversion rewrites it.
_RETYPED = frozenset({"Cast", "ConstantOfShape"})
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


def why_never(narrow: Format, node: ir.Node, opsets: Mapping[str, int]) -> str | None:
    """Why no plan can give the node the format, if none can."""
    if reason := _kept(node):
        return reason
    if narrow == BF16 and node.op_type in _NO_BF16:
        return "TensorRT has no BF16 form of the operator"
    if (slots := slots_in(narrow, node, opsets)) is None:
        return f"the operator has no {narrow} form"
    if node.op_type not in _RETYPED and fails_trial(narrow, node, slots, opsets):
        return f"the operator's definition is not valid in {narrow}"
    return None


def slots_in(narrow: Format, node: ir.Node, opsets: Mapping[str, int]) -> Slots | None:
    """By the operator's schema; None if that has no such form."""
    values = [v for v in (*node.inputs, *node.outputs) if v is not None and v.name]
    if _kept(node) or subgraphs(node):
        return None
    if not all(isinstance(value.type, ir.TensorType) for value in values):
        return None
    slots = []
    allowed = allowed_by_schema(narrow, node, opsets)
    for side, present in zip(allowed, (node.inputs, node.outputs), strict=True):
        # The last formal parameter stands for all the variadic ones.
        slots.append(
            [i for i, v in enumerate(present) if floats([v]) and side[min(i, len(side) - 1)]]
        )
    inputs = (
        [] if takes_either(node) else [i for i in slots[0] if (node.op_type, i) not in _SETTINGS]
    )
    return (inputs, slots[1]) if inputs or slots[1] else None


def _kept(node: ir.Node) -> str | None:
    return "it draws random numbers" if is_random(node) else _KEPT.get(node.op_type)
