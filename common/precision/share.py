"""What a graph is made of, and how much of its work is in a narrow format."""

from dataclasses import dataclass

import onnx_ir as ir

from enginesmith.common.graph.files import types_in
from enginesmith.common.graph.products import is_opaque, is_product
from enginesmith.common.precision.formats import FORMATS, FP32, Format
from enginesmith.common.runners.survey import Survey

_QUANTISING = ("Quantize", "QLinear", "Integer", "NBits", "QGemm", "QAttention")


@dataclass(frozen=True)
class Share:
    value: float
    of: str  # "multiply-adds", or "values" in a graph that has none
    convertible: float  # The share of the multiply-adds that standard operators do in floats
    not_counted: tuple[str, ...]  # Vendors' operators whose work is unknown


def share_of(survey: Survey, narrow: Format) -> Share:
    nodes = [node for node, dtype in survey.types.items() if dtype == narrow.dtype.numpy()]
    opaque = {f"{node.domain}::{node.op_type}" for node in survey.reached if is_opaque(node)}
    if survey.macs.total():
        able = {FP32.dtype.numpy(), narrow.dtype.numpy()}
        standard = survey.share(
            n for n in survey.macs if is_product(n) and survey.types.get(n) in able
        )
        return Share(survey.share(nodes), "multiply-adds", standard, tuple(sorted(opaque)))
    written = {node: count for node, count in survey.elements.items() if node.op_type != "Cast"}
    value = sum(written.get(node, 0) for node in nodes) / max(sum(written.values()), 1)
    return Share(value, "values", 0.0, tuple(sorted(opaque)))


def format_of(model: ir.Model) -> Format:
    """The narrow format that a graph has, or FP32 if it has none."""
    types = types_in(model)
    return next((f for f in FORMATS.values() if f != FP32 and f.dtype in types), FP32)


def described(model: ir.Model) -> str:
    """Such as `FP16 ONNX (emulated rounding)`."""
    narrow, operators = format_of(model), {node.op_type for node in model.graph.all_nodes()}
    kinds = [str(narrow)] * (narrow != FP32)
    kinds += ["quantised"] * any(word in op for op in operators for word in _QUANTISING)
    return f"{', '.join(kinds) or FP32} ONNX" + " (emulated rounding)" * (narrow != FP32)


def why_nothing_converts(model: ir.Model) -> str:
    """For a graph in which no node computes in float32."""
    if (narrow := format_of(model)) != FP32:
        return f"the graph has no float32 node, and is {narrow} already"
    if ir.DataType.DOUBLE in types_in(model):
        return "the graph computes in float64, and only float32 is converted. Export it in float32"
    kinds = ", ".join(sorted({node.op_type for node in model.graph.all_nodes()})[:8])
    return f"no node computes a float32 result or rounds one (it has {kinds or 'no nodes'})"
