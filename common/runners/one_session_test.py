import numpy as np
import onnxruntime as ort
from absl.testing import parameterized

from enginesmith.common.graph import testing
from enginesmith.common.runners.interpreter import Interpreter
from enginesmith.common.runners.one_session import OneSession, on_cpu

GRAPH = """g (float[8,16] x) => (float[8,16] y, TYPE[8,16] r) <int64[2] sides = {8, 16}> {
    h = Cast<to=CODE>(x)  w = DequantizeLinear(codes, scale)  m = MatMul(h, w)  r = Relu(m)
    s = Mul(r, r)  d = Sub(s, h)  y = Cast<to=1>(d) }"""


def graph(name, code):
    text = GRAPH.replace("TYPE", name).replace("CODE", str(code))
    codes = (40 * testing.noise(0, 16, 16)).astype(np.int8)
    return testing.prepared(text, 21, codes=codes, scale=np.array(0.37, name))


class OneSessionTest(parameterized.TestCase):
    @parameterized.parameters(("float16", 10, True), ("bfloat16", 16, False))
    def test_it_rounds_and_overflows_as_the_walk_does(self, name, code, overflows):
        model, x = graph(name, code), testing.noise(1, 8, 16, scale=4)
        walked = Interpreter(model)({"x": x}, lambda _node, given, compute: compute(given))
        for found, expected in zip(OneSession(model, on_cpu)([x]), walked.values(), strict=True):
            np.testing.assert_array_equal(found, expected, strict=True)
        self.assertEqual(np.isinf(walked["y"]).any(), overflows)

    def test_a_runtime_that_drops_the_roundings_is_not_used(self):
        class Dropping:
            def run(self, _names, feed):
                return [-feed["x"]]

        def opened(_model: bytes, _options: ort.SessionOptions):
            return Dropping()

        model, inputs = graph("float16", 10), {"x": testing.noise(1, 8, 16)}
        with self.assertRaisesRegex(NotImplementedError, "drops pairs"):
            OneSession(model, opened)
        np.testing.assert_equal(Interpreter(model, opened)(inputs), Interpreter(model)(inputs))
