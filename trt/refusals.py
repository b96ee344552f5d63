"""Turns a failed build's log into the node at fault and a way round it."""

import re
from collections.abc import Iterator

import onnx_ir as ir

from enginesmith.common.graph.files import every_node
from enginesmith.common.graph.modules import label
from enginesmith.trt.differences import (
    QUANTISED,
    REWRITE,
    UINT8,
    differences_in,
    foreign_quantisation,
)

# What TensorRT-RTX refuses beyond the table of differences
_WAYS_ROUND = {
    "Attention": "export at opset 22 or lower, which spells attention out, or make the node FP16",
    "DeformConv": "express it as GridSample followed by an ordinary convolution",
    "GridSample": "give data and grid one type, and sample a 5-D volume as 4-D slices",
    "NonMaxSuppression": "end the graph before it and suppress on the host, or use full TensorRT",
    "NonZero": "keep shapes fixed, with Where or TopK for boolean indexing, or use full TensorRT",
    "RoiAlign": "express it as GridSample and an average, or use full TensorRT",
}
_USUAL = {"GridSample"}  # Refused only in rare forms
_PLUGIN = "convert the graph as it was before a vendor's operators were fused into it"
_LINES_SHOWN = 4
# The places at which a message says which node it is about. A name elsewhere in it means nothing.
_IN_NODE = re.compile(r"In node (\d+) with name: (.*?) and operator: (\w+)")
_PARSING = re.compile(r'While parsing node number \d+ \[(\w+) -> "(.*)"\]')
_LAYER = re.compile(
    r"(?:Error \(|failed\. |for node |ForeignNode\[)(\S+?)(?:: | has no |\.\.\.|\]|\.?$)"
)


def doubts(model: ir.Model, narrows: bool) -> Iterator[ir.Node]:
    """The nodes that some parser refuses. An Attention is taken once it `narrows`."""
    listed = {node for difference, node in differences_in(model) if not difference.misread_as}
    for node in every_node(model):
        is_doubtful = node in listed or node.domain or node.op_type in _WAYS_ROUND.keys() - _USUAL
        if is_doubtful and not (narrows and node.op_type == "Attention"):
            yield node


def refused(log: str, model: ir.Model) -> list[ir.Node]:
    return [node for node, _ in _identified(_errors(log), model)]


def explain(log: str, model: ir.Model) -> str:
    """Why the build failed, for the user."""
    errors = _errors(log)
    for node, said in _identified(errors, model):
        cause = f"it refuses the {label(node)}. To get round it, {_way_round(node, errors, model)}"
        if any(kind.concerns(node) for kind in QUANTISED):
            cause = foreign_quantisation(model)
        return f"{cause}.\n  TensorRT says: {said[:400]}"
    lines = errors[:_LINES_SHOWN] or log.strip().splitlines()[-_LINES_SHOWN:]
    known = (d.sentence(node) for d, node in differences_in(model) if not d.misread_as)
    return "\n  ".join(["it says:", *(line[:400] for line in lines), *list(known)[:1]])


def _errors(log: str) -> list[str]:
    errors = [line.split("] ", 1)[-1] for line in log.splitlines() if re.search(r"\[[EF]\] ", line)]
    return [line for line in errors if "catchCudaError" not in line] or errors  # It has no GPU.


def _way_round(node: ir.Node, errors: list[str], model: ir.Model) -> str:
    if any("type UInt8" in line for line in errors):
        return UINT8
    listed = (d.way_round for d, at in differences_in(model) if at is node and not d.misread_as)
    return _WAYS_ROUND.get(node.op_type) or next(listed, _PLUGIN if node.domain else REWRITE)


def _identified(errors: list[str], model: ir.Model) -> Iterator[tuple[ir.Node, str]]:
    """The parser gives a node's place, operator and name, and the builder a layer's name."""
    nodes = every_node(model)
    for line in errors:
        for index, name, operator in _IN_NODE.findall(line):
            alike = [n for n in nodes if (n.op_type, n.name or "") == (operator, name)]
            placed = [n for n in alike if n.graph and n in list(n.graph)[int(index) :][:1]]
            yield from (
                (n, line) for n in placed or alike if n.op_identifier() not in model.functions
            )
    for line in errors:
        for place in _PARSING.findall(line):
            yield from ((n, errors[-1]) for n in nodes if (n.op_type, n.outputs[0].name) == place)
    layers = {node.name or f"node_of_{node.outputs[0].name}": node for node in nodes}
    for line in errors:
        for layer in _LAYER.findall(line):
            # One node may become several layers, which are numbered.
            if node := layers.get(layer) or layers.get(re.sub(r"_\d+$", "", layer)):
                yield node, line
