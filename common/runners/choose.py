"""Makes the runner for an ONNX graph, on the CPU. `runtime` has those that need a GPU."""

from pathlib import Path
from typing import overload

import onnx_ir as ir

from enginesmith.common.base.arrays import Runner
from enginesmith.common.graph.files import every_node, load_model, types_in
from enginesmith.common.graph.prepare import prepare
from enginesmith.common.runners.interpreter import Interpreter
from enginesmith.common.runners.kernels import NARROW
from enginesmith.common.runners.onnx_runtime import OnnxRuntime


@overload
def runner_for(graph: ir.Model) -> Interpreter: ...
@overload
def runner_for(graph: Path) -> Runner: ...


def runner_for(graph: ir.Model | Path) -> Runner:
    """A file runs in ONNX Runtime, unless that would hide its roundings, as its CPU provider does.

    It is then emulated node by node, as a prepared model in memory always is.
    """
    if isinstance(graph, ir.Model):
        return Interpreter(graph)
    if is_narrow(model := load_model(graph)):
        return Interpreter(prepare(model))
    return OnnxRuntime(graph)


def is_narrow(model: ir.Model) -> bool:
    return bool(NARROW & types_in(model)) or is_quantised(model)


def is_quantised(model: ir.Model) -> bool:
    """ONNX Runtime's rewrites of such a graph change its results: one drops a Relu before FP8."""
    return any(node.op_type == "DequantizeLinear" for node in every_node(model))
