from pathlib import Path

import numpy as np
import onnx_ir as ir
from absl.testing import parameterized

from enginesmith.common.graph import testing
from enginesmith.common.graph.passes.portable import portable
from enginesmith.common.precision import plan
from enginesmith.common.runners.choose import runner_for
from enginesmith.trt import refusals
from enginesmith.trt.differences import differences_in, notes_on

WARP = """g (float[1,1,4,4] x, float[1,4,4,2] grid) => (float[1,1,4,4] y) {{
    y = GridSample<mode = "{}">(x, grid) }}"""
SCATTER = """g (float[4] x, float[1] u) => (float[4] y) {{
    at = Constant<value = int64[1,1] {{2}}>()  y = ScatterND<reduction = "{}">(x, at, u) }}"""
POWER = "g (float[4] x) => (float[4] y) { n = Constant<value = int64 {3}>()  y = Pow(x, n) }"


class DifferencesTest(parameterized.TestCase):
    @parameterized.parameters(
        (WARP.format("linear"), 20, "Full TensorRT silently takes .* for nearest"),
        (WARP.format("cubic"), 20, "silently .* opset 19"),
        (SCATTER.format("none"), 18, "TensorRT before 10.9 refuses the ScatterND"),
        (SCATTER.format("add"), 18, "Full TensorRT refuses"),
        (POWER, 18, "before 10.8 .*integer exponent"),
        ("g (uint8[2,3] x) => (uint8[3,2] y) { y = Transpose(x) }", 18, "cast each uint8"),
        ("g (float[4] x) => (float[4] y) { y = RMSNormalization(x, x) }", 23, "before 10.15"),
        ("g (float[4] x, int64[1] a) => (float[1] y) { y = ReduceSum(x, a) }", 18, "computed axes"),
        ("g (int32[4] x) => (int32[4] y) { y = BitwiseNot(x) }", 18, "refuses the BitwiseNot"),
    )
    def test_a_difference_gets_one_note(self, text, opset, said):
        (note,) = notes_on(testing.prepared(text, opset))
        self.assertRegex(note, said)

    @parameterized.parameters(
        (WARP.format("bilinear"), 18),
        (WARP.format("nearest"), 20),
        ("g (uint8[4] x) => (float[4] y) { y = Cast<to = 1>(x) }", 18),
        (
            "g (float[4] x) => (float[1] y) { y = ReduceSum(x) }",
            18,
        ),
    )
    def test_an_ordinary_form_gets_none(self, text, opset):
        self.assertEmpty(notes_on(testing.prepared(text, opset)))

    def test_a_later_version_has_fewer(self):
        model = testing.prepared(SCATTER.format("none"))
        self.assertEqual([len(list(differences_in(model, v))) for v in ((10, 3), (10, 9))], [1, 0])

    @parameterized.parameters(WARP.format("linear"), SCATTER.format("none"), POWER)
    def test_respelling_removes_the_difference_and_keeps_the_result(self, text):
        model = testing.prepared(text, 20)
        inputs = {v.name: testing.noise(1, *v.shape.numpy()) for v in model.graph.inputs}
        before = runner_for(model)(inputs)["y"]
        self.assertEmpty(notes_on(portable(model).model))
        np.testing.assert_allclose(runner_for(model)(inputs)["y"], before, rtol=1e-6)

    def test_a_plan_of_the_graph_as_it_was_spelled_still_applies(self):
        model = testing.prepared(SCATTER.format("none"))
        stored = plan.plan_as_json(plan.Plan(plan.FP16, {}, {}), model)
        file = self.create_tempfile(content=plan.plan_text(stored))
        self.assertEmpty(plan.read_plan(Path(file), portable(model).model).chosen)


class RefusalsTest(parameterized.TestCase):
    """The lines are those of TensorRT-RTX 1.7, whose messages have the words `node` and `input`."""

    MODEL = """g (float[2,2] x) => (int64[2,?] y) { [node] a = MatMul(x, x)  [input] b = Relu(a)
        [In] c = Det(b)  y = NonZero(b) }"""

    @parameterized.parameters(
        ("In node 2 with name: In and operator: Det (checkDet): UNSUPPORTED_NODE", "Det node 'In'"),
        ('While parsing node number 3 [NonZero -> "y"]:', "NonZero node that makes 'y'"),
        ("Internal Error (Assertion x failed. node_of_y_6 has no runners", "NonZero node that"),
        ("API Usage Error (input: first input has type UInt8 but", "Relu node 'input'.*uint8"),
        ("Internal Error (the node has no input)", "^it says:"),
    )
    def test_a_node_is_found_by_identity(self, line, said):
        model = ir.from_proto(testing.proto(self.MODEL))
        self.assertRegex(refusals.explain(f"[E] {line}", model), said)
