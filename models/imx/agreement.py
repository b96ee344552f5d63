"""The gate of the quantised ONNX file."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import onnx_ir as ir

from enginesmith.common.base.arrays import TensorSpec
from enginesmith.common.gates.gate import Case, Finding, Gate, judge
from enginesmith.common.gates.metrics import Metric
from enginesmith.common.graph.contract import Contract
from enginesmith.common.graph.files import load_model
from enginesmith.models.imx.card import INPUT
from enginesmith.models.imx.simulation import Simulation

NAMES = ("quantised", "the quantised ONNX against the float model")
_BYTES = {"threshold": 1, "signed": 0, "num_bits": 8}


def agreement(path: Path, cases: Sequence[Case], metrics: Sequence[Metric]) -> Finding:
    """The chip takes one image at a time, so that is all that the file has to offer."""
    shape = (1, *cases[0].sample.inputs[INPUT].shape[1:])
    wanted = Contract({INPUT: TensorSpec(np.dtype(np.float32), shape)})
    model = load_model(path)
    if problem := wanted.broken_by(Contract.of(model)) or _unlike_the_sensor(model):
        return Finding(Gate(*NAMES, "failed", reason=problem), cause="contract")
    return judge(*NAMES, cases, Simulation(path), metrics)


def _unlike_the_sensor(model: ir.Model) -> str | None:
    """On the chip the picture's bytes take the place of the first quantiser's steps."""
    for node in model.graph.inputs[0].consumers():
        found = {n: np.ravel(a.value)[0] for n, a in node.attributes.items() if n in _BYTES}
        if found != _BYTES and node.op_type != "Shape":
            return "its input is not quantised to 8 bits over 0..1, as the sensor gives it"
    return None
