"""What a graph is made of, and how much of its work is in each format."""

import collections
from collections.abc import Mapping
from dataclasses import dataclass

import onnx_ir as ir

from enginesmith.common.graph.files import types_in
from enginesmith.common.graph.products import is_counted, is_opaque, is_product
from enginesmith.common.precision.formats import BF16, FP8, FP16, FP32, INT8, Format
from enginesmith.common.precision.operators import VIEWS
from enginesmith.common.runners.survey import Survey

_QUANTISING = ("Quantize", "QLinear", "Integer", "NBits", "QGemm", "QAttention")
_ON_INTEGERS = ("QLinear", "Integer", "QGemm", "QAttention", "DynamicQuantizeMatMul")
_FLOATS = {number_format.dtype.numpy(): number_format for number_format in (FP32, FP16, BF16)}


@dataclass(frozen=True)
class Share:
    value: float
    of: str  # "multiply-adds", or "values" in a graph that has none
    convertible: float  # The share of the multiply-adds that standard operators do in floats
    not_counted: tuple[str, ...]  # Vendors' operators whose work is unknown
    by_format: Mapping[str, float]


def formats_in(survey: Survey) -> dict[ir.Node, Format]:
    """What each node that ran computed in."""
    floats = {node: _FLOATS[dtype] for node, dtype in survey.types.items() if dtype in _FLOATS}
    return floats | {node: found for node in survey.macs if (found := eight_bit_format(node))}


def share_of(survey: Survey, narrow: Format) -> Share:
    formats = formats_in(survey)
    opaque = {f"{node.domain}::{node.op_type}" for node in survey.reached if is_opaque(node)}
    written = {node: count for node, count in survey.elements.items() if node.op_type != "Cast"}
    work, unit = (survey.macs, "multiply-adds") if survey.macs.total() else (written, "values")
    counts: collections.Counter[str] = collections.Counter()
    for node, found in formats.items():
        counts[found.name] += work.get(node, 0)
    total = max(sum(work.values()), 1)
    shares = {name: count / total for name, count in counts.most_common() if count}
    able = {FP32, narrow, *([FP16] if narrow != FP32 else [])}
    standard = survey.share(n for n in survey.macs if is_product(n) and formats.get(n) in able)
    return Share(shares.get(narrow.name, 0.0), unit, standard, tuple(sorted(opaque)), shares)


def eight_bit_format(node: ir.Node) -> Format | None:
    """That of a product on integers, or of one whose two operands have both been dequantised."""
    if is_counted(node) and any(word in node.op_type for word in _ON_INTEGERS):
        return INT8
    sources = [dequantiser(value) for value in node.inputs[:2]] if is_product(node) else [None]
    found = {None if source is None else _stored_format(source) for source in sources}
    return found.pop() if len(found) == 1 else None


def quantisation_of(model: ir.Model) -> str | None:
    """Such as `8-bit (INT8)`, if any product reads a DequantizeLinear."""
    operands = (v for node in model.graph.all_nodes() if is_product(node) for v in node.inputs[:2])
    if (source := next(filter(None, map(dequantiser, operands)), None)) is None:
        return None
    return f"8-bit ({stored})" if (stored := _stored_format(source)) else "quantised"


def dequantiser(value: ir.Value | None) -> ir.Node | None:
    """The DequantizeLinear that a value comes from, through nodes that only move it."""
    while value is not None and (node := value.producer()):
        if node.op_type not in (*VIEWS, "Cast", "Transpose"):
            return node if node.op_type.endswith("DequantizeLinear") else None
        value = node.inputs[0]
    return None


def _stored_format(node: ir.Node) -> Format | None:
    dtype = next((value.dtype for value in node.inputs[::2] if value and value.dtype), None)
    if dtype is None or dtype.bitwidth != 8:
        return None
    return INT8 if dtype.is_integer() else FP8


def float_format_of(model: ir.Model) -> Format:
    """The narrow floats that a graph has, or FP32 if it has none."""
    types = types_in(model)
    return next((narrow for narrow in (BF16, FP16) if narrow.dtype in types), FP32)


def format_of(model: ir.Model) -> Format:
    """The format of fewest digits that a prepared graph computes in."""
    found = filter(None, map(eight_bit_format, model.graph.all_nodes()))
    return next(found, None) or float_format_of(model)


def described(model: ir.Model) -> str:
    """Such as `FP16 ONNX (emulated rounding)`."""
    narrow, operators = format_of(model), {node.op_type for node in model.graph.all_nodes()}
    kinds = [str(narrow)] if narrow != FP32 else []
    if narrow not in (INT8, FP8) and any(word in op for op in operators for word in _QUANTISING):
        kinds.append("quantised")
    return f"{', '.join(kinds) or FP32} ONNX" + (" (emulated rounding)" if narrow != FP32 else "")


def why_nothing_converts(model: ir.Model) -> str:
    """For a graph in which no node computes in float32."""
    if (narrow := format_of(model)) != FP32:
        return f"the graph has no float32 node, and is {narrow} already"
    if ir.DataType.DOUBLE in types_in(model):
        return "the graph computes in float64, and only float32 is converted. Export it in float32"
    kinds = ", ".join(sorted({node.op_type for node in model.graph.all_nodes()})[:8])
    return f"no node computes a float32 result or rounds one (it has {kinds or 'no nodes'})"
