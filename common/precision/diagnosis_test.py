import numpy as np
from absl.testing import parameterized

from enginesmith.common.graph import testing
from enginesmith.common.precision.convert import convert
from enginesmith.common.precision.diagnosis import diagnose
from enginesmith.common.precision.formats import FP16
from enginesmith.common.precision.plan import Plan


class DiagnosisTest(parameterized.TestCase):
    @parameterized.parameters(
        (
            "a = Mul(x, k)  [bad] s = Mul(a, a)  r = Sqrt(s)  y = Div(a, r)",
            200,
            "overflow: its result reaches 160,000",
        ),
        ("a = Mul(x, k)  [bad] s = Mul(a, a)  r = Sqrt(s)  y = Div(a, r)", 7e-5, "underflow"),
        ("z = Sub(x, x)  [bad] g = Add(z, k)  y = Div(z, g)", 1e-12, "underflow: its constant"),
        ("z = Sub(x, x)  [bad] m = Mul(z, k)  y = Add(x, m)", -3e38, "overflow: its constant"),
        ("a = Add(x, k)  [bad] b = Sub(a, k)  y = Neg(b)", 3000, "lost digits"),
    )
    def test_the_first_bad_node_and_the_kind_of_fault_are_named(self, body, k, kind):
        model = testing.prepared(
            f"g (float[3] x) => (float[3] y) {{ {body} }}", k=np.array(k, np.float32)
        )
        all_half = convert(model, Plan(FP16, {}, {}))
        sentence = diagnose(model, all_half, {"x": np.array([1.3, 1.7, 2], np.float32)}, FP16)
        self.assertRegex(sentence, f"node 'bad', by {kind}")
