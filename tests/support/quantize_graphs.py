"""Small networks for `enginesmith quantize`, and a test case that runs it on them."""

import contextlib
import json
from collections.abc import Callable
from typing import Any
from unittest import mock

import numpy as np
import onnx
from onnx.reference import ReferenceEvaluator

from enginesmith.common.gates.metrics import relative_l2
from enginesmith.common.graph import testing
from enginesmith.models.pipeline import precision_stage
from enginesmith.tests.support import commands
from enginesmith.tests.support.graph_commands import GraphCase

ROWS, IMAGE = (8, 64), (1, 16, 12, 12)


def weight(seed: int, *shape: int) -> np.ndarray:
    """Seeded, and such that a layer keeps its input's size."""
    inputs = shape[0] if len(shape) == 2 else np.prod(shape[1:])
    return testing.noise(seed, *shape, scale=float(inputs) ** -0.5)


def dense(body: str = "", **weights: np.ndarray) -> onnx.ModelProto:
    body = body or (
        "[first] a = MatMul(x, u)  s = Add(a, b)  r = Relu(s)  [second] y = Gemm<transB=1>(r, v, c)"
    )
    bias = testing.noise(3, 64, scale=0.1)
    usual = {"u": weight(1, 64, 64), "v": weight(2, 64, 64), "b": bias, "c": -bias}
    used = {n: a for n, a in (usual | weights).items() if f" {n})" in body or f" {n}," in body}
    return testing.proto(f"g (float[N,64] x) => (float[N,64] y) {{ {body} }}", 17, **used)


def residual(channels: int = 16, side: int = 12, blocks: int = 2) -> onnx.ModelProto:
    steps, weights = ["h0 = Identity(x)"], {}
    for i in range(blocks):
        steps.append(f"""[inner{i}] a{i} = Conv<pads=[1,1,1,1]>(h{i}, u{i}, b{i})  r{i} = Relu(a{i})
            [outer{i}] c{i} = Conv<pads=[1,1,1,1]>(r{i}, v{i})  [sum{i}] s{i} = Add(c{i}, h{i})
            h{i + 1} = Relu(s{i})""")
        for seed, name in enumerate("uv"):
            weights[f"{name}{i}"] = weight(2 * i + seed, channels, channels, 3, 3)
        weights[f"b{i}"] = testing.noise(i, channels, scale=0.1)
    kind = f"float[1,{channels},{side},{side}]"
    text = f"g ({kind} x) => ({kind} y) {{ {' '.join(steps)} y = Identity(h{blocks}) }}"
    return testing.proto(text, 17, **weights)


def cancelling() -> onnx.ModelProto:
    """Seven products, of which `culprit` has two results that are subtracted and nearly equal."""
    half = weight(4, 64, 32)
    twins = np.hstack([half, half + 0.02 * weight(5, 64, 32)])
    turns = {f"t{i}": np.linalg.qr(weight(10 + i, 64, 64))[0] for i in range(7)}
    steps = [f"[turn{i}] h{i + 1} = MatMul(h{i}, t{i})" for i in range(7)]
    steps[3] = """[culprit] m = MatMul(h3, twins)  p, q = Split<axis=1>(m)  d = Sub(p, q)
        h4 = Concat<axis=1>(d, d)"""
    return dense(f"h0 = Identity(x) {' '.join(steps)} y = Identity(h7)", twins=twins, **turns)


class QuantizeCase(GraphCase):
    def setUp(self) -> None:
        super().setUp()
        self.output = self.folder / "q.onnx"
        # Two engines take longer than the rest of a run. A test of their counts closes this.
        self.mock_builder = self.enter_context(contextlib.ExitStack())
        self.mock_builder.enter_context(
            mock.patch.object(precision_stage, "kernels_of", return_value=None)
        )
        self.draw(lambda seed: testing.noise(seed, *ROWS))

    def draw(self, one: Callable[[int], np.ndarray]) -> None:
        self._one = one
        self.use_samples({"x": one(seed)} for seed in range(100, 108))

    def quantize(self, model: onnx.ModelProto, *flags: object) -> commands.Outcome:
        self.source = testing.saved(self.folder, model)
        words = "quantize", self.source, "--samples", self.samples, "-o", self.output
        return commands.enginesmith(*words, *flags)

    def passing(self, model: onnx.ModelProto, *flags: object) -> Any:
        """The report's `precision`."""
        self.assert_outcome(outcome := self.quantize(model, *flags, "--json"), 0)
        self.written = onnx.load(self.output)
        onnx.checker.check_model(self.written, full_check=True)
        return json.loads(outcome.out)["precision"]

    def unseen_error(self, seed: int = 999) -> float:
        """Of the written file, in ONNX's own evaluator."""
        models, inputs = (onnx.load(self.source), self.written), {"x": self._one(seed)}
        results: list[Any] = [ReferenceEvaluator(model).run(None, inputs) for model in models]
        return relative_l2(results[0][0], results[1][0])

    def feeding(self, name: str) -> list[onnx.NodeProto]:
        """The nodes that make the first two inputs of the written file's node `name`."""
        made = {result: node for node in self.written.graph.node for result in node.output}
        (node,) = (node for node in self.written.graph.node if node.name == name)
        return [made.get(value, onnx.NodeProto()) for value in node.input[:2]]

    def stored(self, name: str) -> np.ndarray:
        (tensor,) = (tensor for tensor in self.written.graph.initializer if tensor.name == name)
        return onnx.numpy_helper.to_array(tensor)


def reasons(precision: Any, number_format: str) -> dict[str, str]:
    return {entry["node"]: entry["reason"] for entry in precision["plan"].get(number_format, ())}
