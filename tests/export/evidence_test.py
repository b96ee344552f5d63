"""A verdict says what it rests on, and nothing passes on no evidence."""

import json

import numpy as np
import onnx
from absl.testing import parameterized
from onnx.reference import ReferenceEvaluator

from enginesmith.common.base.digests import FileRecord
from enginesmith.common.gates.evidence import Evidence
from enginesmith.common.gates.examination import with_derived
from enginesmith.common.gates.gate import Case, Finding, Gate
from enginesmith.common.gates.metrics import relative_error
from enginesmith.common.graph import testing
from enginesmith.models.pipeline.artifact import open_artifact
from enginesmith.tests.support import commands
from enginesmith.tests.support.graph_commands import PRODUCT, GraphCase, W, graph

ROUNDED = """g (float[N,8] x) => (float[N,8] y) {
    h = Cast<to=10>(x)  p = MatMul(h, w)  y = Cast<to=1>(p) }"""
BIASED = "g (float[N,8] x) => (float[N,8] y) <float k = {1}> { p = MatMul(x, w)  y = Add(p, k) }"
GUARDED = """g (float[N,8] x) => (float[N,8] y) <float k = {%s}> {
    a = Abs(x)  m = ReduceMax(a)  g = Add(m, k)  d = Div(x, g)  y = MatMul(d, w) }"""


class NoEvidenceTest(GraphCase):
    @parameterized.parameters((0, "Every sample is empty"), (2, "zero or empty on every sample"))
    def test_samples_on_which_any_weights_would_pass_are_refused(self, rows, cause):
        self.use_samples([{"x": np.zeros((rows, 8), np.float32)}])
        self.assert_outcome(self.check(graph(), graph(w=-W)), 2, cause)
        self.assert_outcome(self.convert(graph()), 2, cause)

    def test_zeros_that_show_only_the_bias_do_not_pass_other_weights(self):
        self.use_samples([{"x": np.zeros((2, 8), np.float32)}])
        self.assert_outcome(self.check(graph(BIASED), graph(BIASED)), 0)
        self.assert_outcome(self.check(graph(BIASED), graph(BIASED, -W)), 1, "other weights")

    def test_copies_of_a_sample_count_once(self):
        self.use_samples([{"x": testing.noise(seed, 2, 8)} for seed in (1, 1, 1, 2)])
        self.assert_outcome(self.convert(graph()), 0, "Tried: 2 samples")

    def test_nan_in_bfloat16_fails(self):
        text = "g (float[N,8] x) => (bfloat16[N,8] y) { a = %s(x)  y = Cast<to=16>(a) }"
        self.assert_outcome(self.check(graph(text % "Abs"), graph(text % "Abs")), 0, "BF16 ONNX")
        self.assert_outcome(self.check(graph(text % "Abs"), graph(text % "Sqrt")), 1, "holds NaN")

    def test_a_graph_whose_half_weights_are_constant_nodes_is_run_with_rounding(self):
        model = graph("""g (float[2] x) => (float[2] y) { h = Cast<to=10>(x)  s = Mul(h, h)
            k = Constant<value = float16 {15360}>()  d = Div(s, k)  y = Cast<to=1>(d) }""")
        with open_artifact(testing.saved(self.folder, model)) as artifact:
            self.assertEqual(artifact({"x": np.float32([3, 300])})["y"].tolist(), [9, np.inf])

    def test_the_weights_digest_covers_external_data(self):
        source, data = self.folder / "big.onnx", self.folder / "big.data"
        onnx.save(graph(), source, save_as_external_data=True, location=data.name, size_threshold=0)
        words = "fp16", source, "--samples", self.samples, "-o", self.folder / "half.onnx"
        self.assertIn(FileRecord.of(data).sha256, commands.succeeding(*words).out)


class ProbeTest(GraphCase):
    def test_a_lost_guard_fails_although_no_sample_shows_it(self):
        self.assert_outcome(self.check(graph(GUARDED % 1e-9), graph(GUARDED % 0.0)), 1, "'zeros'")

    def test_a_probe_that_the_reference_fails_too_is_no_fault(self):
        self.assert_outcome(self.convert(graph(GUARDED % 0.0)), 0)

    def test_full_padding_is_tried(self):
        text = """g (float[2,8] x, int64[2,8] mask) => (float[2,8] y) <float k = {%s}> {
            m = Cast<to=1>(mask)  n = ReduceSum(m)  g = Max(n, k)  p = Mul(x, m)  y = Div(p, g) }"""
        self.use_samples([{"x": testing.noise(1, 2, 8), "mask": np.tri(2, 8, 3, np.int64)}])
        self.assert_outcome(self.check(graph(text % 1.0), graph(text % 0.0)), 1, "full padding")

    def test_the_planner_keeps_a_probe_finite(self):
        """The guard is computed, so no rule about constants sees it."""
        model = graph("""g (float[N,8] x) => (float[N,8] y) <float k = {1e-4}> {
            p = MatMul(x, w)  a = Abs(p)  b = Add(a, k)  s = Mul(b, b)  y = Log(s) }""")
        self.assert_outcome(self.convert(model), 0)
        (y,) = ReferenceEvaluator(onnx.load(self.half)).run(None, {"x": np.zeros((1, 8), "f4")})
        np.testing.assert_allclose(y, np.log(1e-8), rtol=0.01)


class DescriptionTest(GraphCase):
    def test_check_says_what_the_candidate_is(self):
        same = self.check(graph(), graph())
        self.assert_outcome(same, 0, "FP32 ONNX against FP32 ONNX")
        self.assertNotIn("FP16", same.out)
        self.assert_outcome(self.check(graph(), graph(ROUNDED, W.astype("f2"))), 0, "FP16: 100.0%")

    def test_other_weights_are_told_from_lost_digits_and_from_another_function(self):
        tuned = (W + testing.noise(7, 8, 8, scale=0.05)).astype(np.float16)
        self.assert_outcome(self.check(graph(), graph(ROUNDED, tuned)), 1, "other weights.*'w'")
        rounded = self.check(graph(), graph(ROUNDED, W.astype(np.float16)), "--budget=1e-6")
        self.assert_outcome(rounded, 1, "lost digits")
        other = graph(BIASED.replace("Add", "Sub"))
        self.assert_outcome(self.check(graph(BIASED), other), 1, "another function")

    def test_a_vendors_product_is_counted(self):
        text = PRODUCT.replace("y = MatMul(x, w)", "a = %s  y = MatMul(a, w)")
        fused = graph(text % "com.microsoft.FusedMatMul(x, w)", com_microsoft=1)
        self.convert(fused, "--keep-fp32=FusedMatMul")
        self.assertEqual(self.report()["precision"]["fp16_share"], 0.5)
        unknown = graph(text % "ai.onnx.ml.Binarizer(x)", ai_onnx_ml=1)
        self.assert_outcome(self.convert(unknown), 0, "not counting ai.onnx.ml::Binarizer")

    def test_a_graph_with_no_fp16_node_has_no_fp16_share(self):
        text = PRODUCT.replace("MatMul(x, w)", "ai.onnx.ml.Normalizer(x)")
        self.assert_outcome(self.convert(graph(text, ai_onnx_ml=1)), 0, "Nothing was converted")
        self.assertEqual(self.report()["precision"]["fp16_share"], 0)
        self.assert_outcome(self.convert(graph(text, ai_onnx_ml=1), "--min-share=0.1"), 1)

    def test_a_pass_with_no_margin_says_so(self):
        pair = graph(), graph(w=W * np.float32(1.009))
        self.assert_outcome(self.check(*pair), 0, "No margin: only (9|10) %")
        self.assertNotIn("margin", self.check(*pair, "--budget=0.02").out.partition("Wrote")[0])
        self.assertRegex((self.folder / "c.onnx.check.html").read_text(), "Margin: 5[45] %")

    def test_a_choice_that_rounding_can_flip_is_named(self):
        model = graph("""g (float[N,8] x) => (float[N,2] y, int64[N,2] i) <int64[1] k = {2}> {
            p = MatMul(x, w)  [best] y, i = TopK(p, k) }""")
        self.assert_outcome(self.convert(model), 0, "flip the choice made by the TopK node 'best'")
        self.assertNotIn("can flip", self.check(model, model).out)

    def test_derived_samples_are_excused_only_where_the_references_choice_is_a_tie(self):
        cases = [Case(s, {"y": s.inputs["x"]}) for s in testing.noise_samples({"x": (2, 8)}, 8)]
        passed = Finding(Gate("fp16", "", "passed", evidence=Evidence(1)))
        wrong, right = (lambda i: {"y": -i["x"]}), (lambda i: {"y": i["x"]})
        for nudged, status in (([], "failed"), ([right], "failed"), ([right, wrong], "passed")):
            gate = with_derived(passed, cases, wrong, [relative_error(0.01)], nudged).gate
            self.assertEqual(gate.status, status)
        self.assertIn("On 8 of them the reference's own choice", gate.evidence.remarks[0])

    @parameterized.parameters((4, None, None), (32, 0.91, 0.68))
    def test_a_share_is_given_only_where_samples_prove_it(self, count, checked, planned):
        self.use_samples({"x": testing.noise(seed, 8, 8)} for seed in range(count))
        outcome = self.check(graph(), graph(), "--json")
        self.assertEqual(json.loads(outcome.out)["gates"][0]["evidence"]["expected_share"], checked)
        self.assertNotIn("%", self.convert(graph()).out.partition("FP16: ")[0])
        self.assertEqual(self.report()["gates"][0]["evidence"]["expected_share"], planned)
