"""`check` on Q/DQ files that others wrote."""

import numpy as np
import onnx
from absl.testing import parameterized
from onnxruntime import quantization

from enginesmith.common.graph import testing
from enginesmith.tests.support.quantize_graphs import ROWS, QuantizeCase, dense, weight


class Reader(quantization.CalibrationDataReader):
    def __init__(self):
        self._left = [{"x": testing.noise(seed, *ROWS)} for seed in range(16)]

    def get_next(self):
        return self._left.pop() if self._left else None


def with_pair(scale):
    """A Q and a DQ before the second of two products."""
    text = f"""g (float[N,64] x) => (float[N,64] y) <float s = {{{scale}}}, int8 z = {{0}}> {{
        [first] a = MatMul(x, u)  q = QuantizeLinear(a, s, z)  d = DequantizeLinear(q, s, z)
        [second] y = MatMul(d, v) }}"""
    return testing.proto(text, u=weight(1, 64, 64), v=weight(2, 64, 64))


class CheckTest(QuantizeCase):
    @parameterized.parameters(quantization.QuantFormat.QDQ, quantization.QuantFormat.QOperator)
    def test_onnx_runtimes_file_is_judged_and_described(self, form):
        source, theirs = testing.saved(self.folder, dense(), "in.onnx"), self.folder / "theirs.onnx"
        quantization.quantize_static(source, theirs, Reader(), form)
        for budget, status, verdict in ((0.1, 0, "PASSED"), (0.002, 1, "FAILED")):
            outcome = self.check(dense(), onnx.load(theirs), "--budget", budget)
            self.assert_outcome(outcome, status, rf"{verdict} +INT8 ONNX(.|\n)*INT8: 100.0%")

    @parameterized.parameters((0.005, "clipping: the tensor reaches"), (0.9, "coarse steps"))
    def test_it_says_how_and_where_a_file_loses(self, scale, cause):
        reference = dense("[first] a = MatMul(x, u)  [second] y = MatMul(a, v)")
        self.assert_outcome(self.check(reference, with_pair(0.04), "--budget", 0.05), 0)
        outcome = self.check(reference, with_pair(scale), "--budget", 0.05)
        self.assert_outcome(outcome, 1, f"MatMul node 'second', by {cause}")

    def test_other_weights_are_not_blamed_on_the_steps(self):
        self.passing(dense(v=np.roll(weight(2, 64, 64), 1, 0)))
        outcome = self.check(dense(), self.written, "--budget", 0.05)
        self.assert_outcome(outcome, 1, "other weights.*'second'")
