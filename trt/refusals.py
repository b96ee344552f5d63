"""Turns a failed build's log into the node at fault and a way round it."""

import re

import onnx_ir as ir

from enginesmith.common.graph.modules import label

_WAYS_ROUND = {
    "Attention": "export at opset 22 or lower, which spells attention out, or make the node FP16",
    "DeformConv": "express it as GridSample followed by an ordinary convolution",
    "GridSample": "give data and grid one type, and sample a 5-D volume as 4-D slices",
    "NonMaxSuppression": "end the graph before it and suppress on the host, or use full TensorRT",
    "NonZero": "keep shapes fixed, with Where or TopK for boolean indexing, or use full TensorRT",
    "Resize": "resize with antialias=False, or before the model",
    "RoiAlign": "express it as GridSample and an average, or use full TensorRT",
    "TopK": "keep k at 3840 or below, in two steps if need be",
}
_OTHERWISE = "rewrite that module with operators that TensorRT supports, or end the graph before it"
_LINES_SHOWN = 4


def explain(log: str, model: ir.Model) -> str:
    """Why the build failed, for the user."""
    errors = [line.split("] ", 1)[-1] for line in log.splitlines() if re.search(r"\[[EF]\] ", line)]
    text = "\n".join(errors)
    for node in _named_nodes(text, model):
        said = next(line for line in reversed(errors) if str(node.name) in line)
        way = _WAYS_ROUND.get(node.op_type, _OTHERWISE)
        return (
            f"it refuses the {label(node)}. To get round it, {way}.\n  TensorRT says: {said[:400]}"
        )
    lines = errors[:_LINES_SHOWN] or log.strip().splitlines()[-_LINES_SHOWN:]
    return "\n  ".join(["it says:", *(line[:400] for line in lines)])


def _named_nodes(text: str, model: ir.Model) -> list[ir.Node]:
    """The nodes that the errors mention; those of a kind known to be refused come first."""
    places = {}
    for node in model.graph.all_nodes():
        if node.name and (found := re.search(rf"(?<![\w/]){re.escape(node.name)}(?![\w/])", text)):
            places[node] = (node.op_type not in _WAYS_ROUND, found.start())
    return sorted(places, key=places.__getitem__)
