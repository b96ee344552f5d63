"""The gate of the quantised ONNX file."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from enginesmith.common.base.arrays import TensorSpec
from enginesmith.common.gates.gate import Case, Finding, Gate, judge
from enginesmith.common.gates.metrics import Metric
from enginesmith.common.graph.contract import Contract
from enginesmith.common.graph.files import load_model
from enginesmith.models.imx.card import INPUT
from enginesmith.models.imx.simulation import Simulation

_NAMES = ("quantised", "the quantised ONNX against the float model")


def agreement(path: Path, cases: Sequence[Case], metrics: Sequence[Metric]) -> Finding:
    """The chip takes one image at a time, so that is all that the file has to offer."""
    shape = (1, *cases[0].sample.inputs[INPUT].shape[1:])
    wanted = Contract({INPUT: TensorSpec(np.dtype(np.float32), shape)})
    if problem := wanted.broken_by(Contract.of(load_model(path))):
        return Finding(Gate(*_NAMES, "failed", reason=problem))
    return judge(*_NAMES, cases, Simulation(path), metrics)
