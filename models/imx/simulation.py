"""Runs the quantised ONNX file in plain ONNX Runtime, with none of Sony's libraries.

Their own kernels are Python callbacks that round every weight again on each run. Here each of
their nodes is rewritten in standard operators, which compute the same.
"""

from pathlib import Path

import numpy as np
import onnx
import onnx_ir as ir
from onnx_ir.passes import common

from enginesmith.common.base.arrays import Arrays
from enginesmith.common.base.errors import InputError
from enginesmith.common.graph.constants import add_constant, constant
from enginesmith.common.graph.files import load_model
from enginesmith.common.graph.modules import label
from enginesmith.common.runners.onnx_runtime import OnnxRuntime
from enginesmith.models.imx.card import Card, read_card

# For one image. Rows past the last detection are zero in every output.
_FUNCTIONS = """
<ir_version: 9, opset_import: ["": 20]> none () => () {}

<domain: "mct_quantizers", opset_import: ["": 20]>
ActivationPOTQuantizer (x, step, lowest, highest) => (y) {
    held = Clip(x, lowest, highest)
    steps = Div(held, step)
    whole = Round(steps)
    y = Mul(whole, step)
}

<domain: "EdgeMDT", opset_import: ["": 20]>
MultiClassNMSWithIndices (boxes, scores, conf, iou, most) => (box, score, class, index, count) {
    first = Constant<value_ints = [0]>()
    second = Constant<value_ints = [1]>()
    by_class = Transpose<perm = [0, 2, 1]>(scores)
    kept = NonMaxSuppression(boxes, by_class, most, iou, conf)
    kept_scores = GatherND(by_class, kept)
    after = Concat<axis = 0>(first, most)
    padded_scores = Pad(kept_scores, after)
    padded = Pad(kept, after, "", first)
    best, order = TopK(padded_scores, most)
    rows = Gather(padded, order)
    image, classes, indices = Split<axis = 1, num_outputs = 3>(rows)
    class = Transpose(classes)
    index = Transpose(indices)
    score = Unsqueeze(best, first)
    real = Sign(score)
    places = Concat<axis = 1>(image, indices)
    chosen = GatherND(boxes, places)
    third = Constant<value_ints = [2]>()
    mask = Unsqueeze(real, third)
    box = Mul(chosen, mask)
    total = ReduceSum(real, second)
    count = Cast<to = 7>(total)
}
"""


class Simulation:
    """A runner for any batch, whose results are named by their roles in the task."""

    def __init__(self, path: Path, card: Card | None = None) -> None:
        """`card` describes a file that another tool wrote."""
        model = load_model(path)
        self.card = card or read_card(model.metadata_props, path)
        content = ir.to_proto(_standard(model, path)).SerializeToString()
        self._run = OnnxRuntime(path, content=content)

    def __call__(self, inputs: Arrays) -> Arrays:
        return self.card.each_image(self._run, inputs)


def _standard(model: ir.Model, path: Path) -> ir.Model:
    model.functions.update(ir.from_proto(onnx.parser.parse_model(_FUNCTIONS)).functions)
    for number, node in enumerate(list(model.graph)):
        given = {n: np.ravel(a.value)[0] for n, a in node.attributes.items() if node.domain}
        if node.op_type in ("WeightsPOTQuantizer", "WeightsSymmetricQuantizer"):
            rounded = add_constant(model.graph, f"rounded_{number}", _rounded_weights(node))
            node.outputs[0].replace_all_uses_with(rounded)
            continue
        if node.op_type == "ActivationPOTQuantizer":
            top, signed = given["threshold"], int(given["signed"])
            step = top / 2 ** (given["num_bits"] - signed)
            settings = [np.array(value, np.float32) for value in (step, -top * signed, top - step)]
        elif node.op_type == "MultiClassNMSWithIndices":
            settings = [np.array([given[f"{n}_threshold"]], np.float32) for n in ("score", "iou")]
            settings += [np.array([given["max_detections"]], np.int64)]
            for result in node.outputs:
                result.type = result.shape = None
        elif node.domain:
            raise InputError(f"{path} has the {label(node)}, which cannot be simulated.")
        else:
            continue
        node.attributes.clear()
        node.resize_inputs(len(node.inputs) + len(settings))
        for index, array in enumerate(settings, len(node.inputs) - len(settings)):
            value = add_constant(model.graph, f"set_{number}_{index}", array)
            node.replace_input_with(index, value)
    ir.passes.Sequential(common.InlinePass(), common.RemoveUnusedNodesPass())(model)
    return model


def _rounded_weights(node: ir.Node) -> np.ndarray:
    weight, top = (np.asarray(constant(_source(value))) for value in node.inputs)
    if node.attributes.get_int("per_channel"):
        axis = (node.attributes.get_int("channel_axis") or 0) % weight.ndim
        top = top.reshape([-1] + [1] * (weight.ndim - 1 - axis))
    step = top / 2 ** (int(node.attributes["num_bits"].value) - 1)
    return (np.round(weight.clip(-top, top - step) / step) * step).astype(np.float32)


def _source(value: ir.Value | None) -> ir.Value | None:
    """The exporter stores equal weights once, and passes them on through an Identity."""
    node = value.producer() if value else None
    return _source(node.inputs[0]) if node and node.op_type == "Identity" else value
