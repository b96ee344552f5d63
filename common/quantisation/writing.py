"""Writes 8-bit layers into a graph, as the Q and DQ nodes that TensorRT fuses.

Both operands of a product come from a DequantizeLinear. The zero point is 0, and scales have the
type around them. A weight is stored in 8 bits. No result is quantised but by the next layer.
"""

from collections.abc import Collection, Sequence

import numpy as np
import onnx_ir as ir
from onnx_ir.passes import common

from enginesmith.common.graph.constants import constant
from enginesmith.common.precision.inserting import Inserter
from enginesmith.common.quantisation.calibration import Calibration
from enginesmith.common.quantisation.fitting import Fitted, Stored
from enginesmith.common.quantisation.layers import Layer, Slot, Weight

OPSET = 19  # The first with FP8, and with scales in FP16


def quantise(model: ir.Model, calibration: Calibration, layers: Collection[Layer]) -> None:
    """Changes `model`, which is the calibrated graph with its floats already narrowed."""
    writer = _Writer(model, calibration, [calibration.fitted[layer] for layer in layers])
    for layer in layers:
        writer.write(calibration.fitted[layer])
    for node, (index, scale) in calibration.sums(layers).items():
        writer.quantise_input(node, index, scale)
    writer.fold_the_rest()
    common.RemoveUnusedNodesPass()(model)


class _Writer:
    def __init__(self, model: ir.Model, calibration: Calibration, layers: Sequence[Fitted]) -> None:
        self._to, self._new = calibration.to, Inserter(model)
        self._twins = {node.name: node for node in model.graph}
        self._made: dict[object, ir.Value] = {}
        self._grids: dict[object, list[ir.Value]] = {}
        # The factors that a convolution's results get, for the smoothed layer after it
        self._folded = {
            node: fitted.factors
            for fitted in layers
            if fitted.factors is not None and not fitted.layer.is_dense
            for node in fitted.layer.feeding_convolutions
        }

    def write(self, fitted: Fitted) -> None:
        for weight, stored in fitted.stored.items():
            for place, node in enumerate(weight.nodes):
                value, folded = node.inputs[0], self._folded.pop(node, None)
                assert value is not None
                factors = fitted.factors if fitted.layer.is_dense else None
                self.quantise_input(node, 0, fitted.scales[value], factors)
                self._twins[node.name].replace_input_with(
                    1, self._weight(node, weight, stored, folded)
                )
                if stored.correction is not None:
                    self._change(weight.biases[place], stored.correction, folded)
                elif folded is not None and any(node.inputs[2:]):
                    self._change((node, 2), None, folded)
                if folded is not None:
                    self._mark_as_scaled(node)

    def quantise_input(
        self, node: ir.Node, index: int, scale: float, factors: np.ndarray | None = None
    ) -> None:
        """Readers that want the same get one pair of nodes, so that the tensor is made once."""
        twin = self._twins[node.name]
        value = twin.inputs[index]
        assert value is not None and value.dtype is not None
        if (key := (value, scale, id(factors))) not in self._made:
            kind, data = value.dtype.numpy(), value
            if factors is not None:
                by = self._new.constant(f"{value.name}_factors", factors.astype(kind))
                data = self._new.node(ir.node("Mul", [value, by]), value.dtype, "smoothed", twin)
            grid = self._grid(str(value.name), np.array(scale, kind))
            quantiser = ir.node("QuantizeLinear", [data, *grid])
            codes = self._new.node(quantiser, self._to.dtype, self._to.name, twin)
            dequantiser = ir.node("DequantizeLinear", [codes, *grid])
            self._made[key] = self._new.node(dequantiser, value.dtype, "dq", twin)
        twin.replace_input_with(index, self._made[key])

    def fold_the_rest(self) -> None:
        """Into the convolutions that stay floats."""
        for node, factors in self._folded.items():
            for index in (index for index in range(1, len(node.inputs)) if node.inputs[index]):
                self._change((node, index), None, factors)
            self._mark_as_scaled(node)

    def _weight(
        self, node: ir.Node, weight: Weight, stored: Stored, folded: np.ndarray | None
    ) -> ir.Value:
        twin, source = self._twins[node.name], node.inputs[1]
        around = twin.outputs[0].dtype
        assert source is not None and around is not None
        if stored not in self._made:
            self._made[stored] = self._new.constant(f"{source.name}_{self._to.name}", stored.codes)
        # TensorRT fuses a weight's DequantizeLinear into one product, so each gets its own.
        scales = np.asarray(stored.scales if folded is None else stored.scales * folded)
        least = np.finfo(around.numpy()).smallest_subnormal
        if (key := (stored, around, id(folded))) not in self._grids:
            self._grids[key] = self._grid(
                str(source.name), np.maximum(scales, least).astype(least.dtype)
            )
        inputs = [self._made[stored], *self._grids[key]]
        axis = {"axis": weight.output_axis} if scales.ndim else {}
        dequantiser = ir.node("DequantizeLinear", inputs, axis)
        return self._new.node(dequantiser, around, "dq", twin, late=True)

    def _change(self, slot: Slot, added: np.ndarray | None, factors: np.ndarray | None) -> None:
        """Gives a node another bias or weight: the old one plus `added`, times `factors`."""
        (node, index), twin = slot, self._twins[slot[0].name]
        twin.resize_inputs(max(len(twin.inputs), index + 1))
        old = twin.inputs[index]
        around = (old or twin.outputs[0]).dtype
        assert around is not None
        if (key := (old, around, id(added), id(factors))) not in self._made:
            array = np.asarray(0 if old is None else constant(old), np.float32)
            array = array if added is None else array + added
            array = array if factors is None else (array.T * factors).T
            name = f"{node.name}_bias" if old is None else f"{old.name}_fitted"
            self._made[key] = self._new.constant(name, array.astype(around.numpy(), order="C"))
        twin.replace_input_with(index, self._made[key])

    def _mark_as_scaled(self, node: ir.Node) -> None:
        """Its result is no longer the tensor that has this name in the FP32 graph."""
        result = self._twins[node.name].outputs[0]
        result.name = self._new.fresh(f"{result.name}_scaled")

    def _grid(self, name: str, scales: np.ndarray) -> list[ir.Value]:
        zeros = np.zeros(scales.shape, self._to.dtype.numpy())
        return [
            self._new.constant(f"{name}_scale", np.asarray(scales)),
            self._new.constant(f"{name}_zero", zeros),
        ]
