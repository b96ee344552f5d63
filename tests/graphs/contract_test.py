"""A file is held to all that its reference claims: names, types, shapes and ranges."""

import json
from unittest import mock

import numpy as np
import onnx
from absl.testing import parameterized
from onnx.reference import ReferenceEvaluator

from enginesmith.common.gates import trials
from enginesmith.common.graph import testing
from enginesmith.tests.support import commands
from enginesmith.tests.support.graph_commands import PRODUCT, GraphCase, graph

TABLE = """g (float[N,8] x) => (float[N,8] y) <int64[1] zero = {0}> {
    n = Shape<end=1>(x)  rows = Slice(w, zero, n)  y = Add(x, rows) }"""


def ranged(model, **axes):
    onnx.helper.set_model_props(model, {"enginesmith.axes": json.dumps(axes)})
    return model


class InterfaceTest(GraphCase):
    @parameterized.parameters(
        ("(uint8[N,8] x) => (float[N,8] y) { f = Cast<to=1>(x)  y = MatMul(f, w) }", "takes uint8"),
        ("(double[N,8] x) => (float[N,8] y) { f = Cast<to=1>(x)  y = MatMul(f, w) }", "float64"),
        ("(float[2,8] x) => (float[2,8] y) { y = MatMul(x, w) }", r"takes float32 \(2, 8\)"),
        ("(float[N,8] x) => (float[2,8] y) { y = MatMul(x, w) }", "'y' is declared as"),
        ("(float[N,8] x) => (double[N,8] y) { f = MatMul(x, w)  y = Cast<to=11>(f) }", "float64"),
        ("(float[N,8] x) => (float[N,8] z) { z = MatMul(x, w) }", "'y' is missing"),
        (
            """(float[N,8] x) => (float[N,8] y) <int64[2] s = {2,8}> {
                f = Reshape(x, s)  y = MatMul(f, w) }""",
            "Reshape.*at N 1",
        ),
    )
    def test_another_type_or_a_narrower_shape_fails(self, text, cause):
        self.assert_outcome(self.check(graph(), graph(f"g {text}")), 1, f"(?s)FAILED.*{cause}")

    def test_a_wider_shape_passes_and_a_narrower_range_does_not(self):
        self.assert_outcome(self.check(graph(PRODUCT.replace("N", "2")), graph()), 0)
        wide, narrow = ranged(graph(), N=[1, 2, 16]), ranged(graph(), N=[1, 2, 4])
        self.assert_outcome(self.check(narrow, wide), 0, "N 1, 2, 3, 4")
        self.assert_outcome(self.check(wide, narrow), 1, "from 1 to 4, not from 1 to 16")

    def test_half_inputs_and_outputs_pass_and_are_named(self):
        half = graph(PRODUCT.replace("float", "float16"), testing.noise(0, 8, 8).astype(np.float16))
        self.assert_outcome(self.check(graph(), half), 0, "Its 'x' is float16")


class RangeTest(GraphCase):
    def test_a_sum_that_overflows_only_at_the_largest_size_is_planned_for(self):
        model = graph("""g (float[N,8] x) => (float[1,8] y) <float k = {50}, int64[1] rows = {0}> {
            p = MatMul(x, w)  far = Add(p, k)  y = ReduceSum(far, rows) }""")
        self.assert_outcome(self.convert(model), 0, "Not tried: the ends of N")
        short = onnx.load(self.half)
        self.assert_outcome(self.check(model, short, "--axis=N=1:2:4096"), 1, "infinity.*N 4096")
        self.assert_outcome(self.convert(model, "--axis=N=1:2:4096"), 0)
        (y,) = ReferenceEvaluator(onnx.load(self.half)).run(None, {"x": np.zeros((4096, 8), "f4")})
        np.testing.assert_allclose(y, 50 * 4096, rtol=0.01)
        stored = {p.key: json.loads(p.value) for p in onnx.load(self.half).metadata_props}
        self.assertEqual(stored["enginesmith.contract"], self.report()["contract"])
        self.assertEqual(stored["enginesmith.contract"]["axes"], {"N": [1, 2, 4096]})

    def test_a_range_that_the_graph_cannot_do_is_refused(self):
        self.assert_outcome(self.convert(graph(TABLE), "--axis=N=1:2:9"), 2, "cannot do N 9")
        words = "build", self.folder / "model.onnx", "-o", self.folder / "m.engine"
        self.assertIn("cannot do N 9", commands.refusal(*words, "--axis=N=1:2:9"))

    def test_a_size_too_costly_to_try_is_named_and_a_smaller_one_is_tried(self):
        model = graph("""g (float[N,8] x) => (float[N,8] y) {
            t = Transpose(x)  s = MatMul(x, t)  y = MatMul(s, x) }""")
        with mock.patch.object(trials, "_MOST_VALUES", 10**4):
            outcome = self.check(model, model, "--axis=N=1:2:1000000", "--json")
        evidence = json.loads(outcome.out)["gates"][0]["evidence"]
        self.assertIn("N 1000000 (too costly)", evidence["not_tried"])
        self.assertBetween(evidence["sizes"]["N"][-1], 50, 100)

    def test_an_engine_wider_than_its_graph_says_so(self):
        source = testing.saved(self.folder, ranged(graph(), N=[1, 2, 4]))
        built = commands.succeeding(
            "build", source, "-o", self.folder / "m.engine", "--axis=N=1:2:9"
        )
        self.assertIn("verified for N 1 to 4, and this engine takes 1 to 9", built.out)

    @parameterized.parameters(
        "--profile 0 --axis N=1:1:2 --profile 1 --axis N=3:4:5",
        "--axis N=1:1:2 --axis N=3:4:5",
        "--axis N=3:4:5 --profile 0 --axis N=1:1:2 --profile 1",
        "--minShapes x:1x8 --optShapes x:1x8 --maxShapes x:2x8 --profile 1 --axis N=3:4:5",
    )
    def test_an_axis_belongs_to_its_profile(self, flags):
        words = "build", testing.saved(self.folder, graph()), "-o", self.folder / "m.engine"
        report = json.loads(commands.succeeding(*words, *flags.split(), "--json").out)
        sizes = [[shape[0] for shape in profile["x"]] for profile in report["engine"]["profiles"]]
        self.assertEqual(sizes, [[1, 1, 2], [3, 4, 5]])
