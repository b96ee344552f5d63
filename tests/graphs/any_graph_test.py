"""Files that ONNX Runtime runs, and that are not what an exporter of PyTorch writes."""

import json

import numpy as np
import onnx
import onnx_ir as ir
import onnxruntime
from absl.testing import parameterized
from onnx import TensorProto, helper

from enginesmith.common.graph import testing
from enginesmith.common.runners.choose import runner_for
from enginesmith.tests.support import commands
from enginesmith.tests.support.graph_commands import GraphCase, W, graph


def after_product(nodes, result="float[N,8]", **domains):
    return graph(f"g (float[N,8] x) => ({result} y) {{ p = MatMul(x, w)  {nodes} }}", **domains)


class RandomTest(GraphCase):
    @parameterized.parameters(
        "r = RandomNormalLike(p)  y = Add(p, r)",
        "r = RandomUniform<shape = [8], low = -2.0>()  y = Add(p, r)",
        "h = Constant<value = float {0.5}>() t = Constant<value = bool {1}>() y = Dropout(p, h, t)",
        "s = Sigmoid(x)  r = Bernoulli(s)  y = Add(p, r)",
        "r = Multinomial<sample_size = 8>(x)  f = Cast<to = 1>(r)  y = Add(p, f)",
    )
    def test_a_random_graph_converts_and_equals_itself(self, nodes):
        model = after_product(nodes)
        self.assert_outcome(self.convert(model), 0, "Both sides got the same draws")
        self.assertEqual(self.report()["precision"]["fp16_share"], 1)
        self.assert_outcome(self.check(model, model), 0, r"relative_error +0 ")

    def test_other_noise_fails(self):
        noisy = "r = RandomNormalLike<scale = {}>(p)  y = Add(p, r)"
        self.assert_outcome(self.check(*(after_product(noisy.format(s)) for s in (1.0, 1.2))), 1)

    def test_draws_have_their_distribution_and_differ_between_nodes_and_inputs(self):
        run = runner_for(
            testing.prepared("""g (float[N] x) => (float[N] a, float[N] b, float[N] c) {
                a = RandomNormalLike<mean = 3.0, scale = 2.0>(x)
                b = RandomNormalLike<mean = 3.0, scale = 2.0>(x)  c = Bernoulli(x) }""")
        )
        first, second = (run({"x": np.full(20000, p, np.float32)}) for p in (0.25, 0.5))
        np.testing.assert_allclose([first["a"].mean(), first["a"].std()], [3, 2], atol=0.05)
        self.assertAlmostEqual(first["c"].mean(), 0.25, delta=0.01)
        for other in (first["b"], second["a"]):
            self.assertLess(abs(np.corrcoef(first["a"], other)[0, 1]), 0.03)

    def test_what_decides_a_length_stays_fp32(self):
        model = graph("""g (float[2,8] x) => (float[?,8] y) {
            e = Exp(x)  c = Ceil(e)  n = ReduceSum<keepdims = 0>(c)
            zero = Constant<value = float {0}>()
            one = Constant<value = float {1}>()  r = Range(zero, n, one)  s = Sin(r)
            last = Constant<value_ints = [1]>()  u = Unsqueeze(s, last)
            eight = Constant<value_ints = [1, 8]>()  t = Expand(u, eight)  y = MatMul(t, w) }""")
        self.assert_outcome(self.convert(model), 0)
        kept = {
            entry["op"]: entry["reason"] for entry in self.report()["precision"]["plan"]["fp32"]
        }
        self.assertIn("decides a size", kept["Exp"])


class OperatorTest(GraphCase):
    def kept(self):
        return {
            entry["op"]: entry["reason"] for entry in self.report()["precision"]["plan"]["fp32"]
        }

    @parameterized.parameters(
        ("EyeLike", "e = EyeLike<dtype = 1>(p)  y = Add(p, e)", "not valid in FP16"),
        (
            "MeanVarianceNormalization",
            "y = MeanVarianceNormalization<axes = [1]>(p)",
            "only in FP32",
        ),
    )
    def test_a_node_stays_fp32_where_only_its_schema_allows_fp16(self, operator, body, reason):
        self.assert_outcome(self.convert(after_product(body)), 0)
        self.assertIn(reason, self.kept()[operator])
        onnx.checker.check_model(self.half, full_check=True)

    def test_a_vendors_operator_is_converted_if_its_schema_allows(self):
        model = after_product("g = com.microsoft.Gelu(p)  y = MatMul(g, w)", com_microsoft=1)
        self.assert_outcome(self.convert(model), 0, "Only the results of Gelu were rounded")
        self.assertEqual(self.report()["precision"]["casts"], 2)

    def test_a_checker_error_that_the_source_has_is_only_a_remark(self):
        model = after_product(
            "first = Constant<value_ints = [0]>()  e = ReduceMax<keepdims = 0>(w, first)  "
            "y = SimplifiedLayerNormalization(p, e)"
        )
        self.assert_outcome(self.convert(model), 0, "As its source does, it fails the ONNX checker")

    def test_an_operator_that_needs_its_shapes_runs(self):
        if tuple(map(int, onnxruntime.__version__.split(".")[:2])) < (1, 32):
            self.skipTest("Its opset is too new for this ONNX Runtime.")
        text = """g (float[1,4,6] x) => (float[1,4,6] y, float[1,4,2] state) {
            y, state = CausalConvWithState(x, w) }"""
        try:
            onnx.defs.get_schema("CausalConvWithState", 27)
        except onnx.defs.SchemaError:
            self.skipTest("this ONNX has no such operator")
        self.use_samples({"x": testing.noise(seed, 1, 4, 6)} for seed in range(4))
        self.assert_outcome(self.convert(testing.proto(text, 27, w=testing.noise(0, 4, 1, 3))), 0)

    @parameterized.parameters("", "ai.onnx")
    def test_a_file_needs_no_default_opset(self, alias):
        model = graph(
            """g (float[N,8] x) => (float[N,8] y) {
            y = ai.onnx.ml.Scaler<offset = [1.0], scale = [2.0]>(x) }""",
            ai_onnx_ml=3,
        )
        del model.opset_import[:2]
        if alias:
            model.opset_import.add(domain=alias, version=15)
        self.assert_outcome(self.convert(model), 0, "Nothing was converted")

    def classifier(self, w=W):
        model = graph(
            """g (float[N,8] x) => (float[N,8] y) { p = MatMul(x, w)  s = Softmax(p)
            y = ai.onnx.ml.ZipMap<classlabels_int64s = [0, 1, 2, 3, 4, 5, 6, 7]>(s) }""",
            w,
            ai_onnx_ml=3,
        )
        chance = helper.make_tensor_type_proto(TensorProto.FLOAT, [])
        maps = helper.make_sequence_type_proto(
            helper.make_map_type_proto(TensorProto.INT64, chance)
        )
        model.graph.output[0].type.CopyFrom(maps)
        return model

    def test_a_list_of_maps_keeps_its_type_and_is_judged(self):
        self.assert_outcome(self.convert(model := self.classifier()), 0)
        self.assertEqual(onnx.load(self.half).graph.output[0], model.graph.output[0])
        session = onnxruntime.InferenceSession(self.half, providers=["CPUExecutionProvider"])
        self.assertAlmostEqual(sum(session.run(None, {"x": W[:1]})[0][0].values()), 1, places=2)
        self.assert_outcome(self.check(model, self.classifier(W.T)), 1, "relative_error is")

    def test_a_sequence_with_an_item_more_fails(self):
        two, three = (
            after_product(f"y = SequenceConstruct({items})", "seq(float[N,8])")
            for items in ("p, x", "p, x, x")
        )
        self.assert_outcome(self.convert(two), 0)
        self.assert_outcome(self.check(two, three), 1, r"'y\[2\]' is past the end")

    def test_strings_go_in_and_come_out(self):
        text = """g (float[N,8] x, string[N] name) => (float[N,8] y, string[N] said) {{
            y = MatMul(x, w)  said = {} }}"""
        same, other = (
            testing.proto(text.format(s), 20, w=W)
            for s in ("Identity(name)", "StringConcat(name, name)")
        )
        self.use_samples(
            {"x": testing.noise(n, 2, 8), "name": np.array(["a", f"é{n}"])} for n in range(3)
        )
        self.assert_outcome(self.convert(same), 0, "Tried: 3 samples")
        self.assert_outcome(self.check(same, other), 1, "relative_error is 1 ")
        commands.succeeding("bench", self.half, "--samples", self.samples, "--runs=1")

    @parameterized.parameters(
        ("double[N,8] x) => (double[N,8] y) { y = Exp(x) }", np.float64, "computes in float64"),
        ("float[N,8] x) => (int64[1,8] y) { y = ArgMax(x) }", np.float32, r"it has ArgMax"),
        ("float16[N,8] x) => (float16[N,8] y) { y = Exp(x) }", np.float16, "FP16 already"),
    )
    def test_a_graph_with_nothing_to_convert_gets_its_own_reason(self, text, dtype, reason):
        self.use_samples([{"x": W.astype(dtype)}])
        self.assert_outcome(self.convert(graph(f"g ({text}")), 2, reason)


class SamplesTest(GraphCase):
    def test_nan_is_an_input_like_any_other_if_the_results_are_finite(self):
        self.use_samples({"x": np.where(W > 1, np.nan, W + n).astype(np.float32)} for n in range(4))
        model = graph("""g (float[N,8] x) => (float[N,8] y) { zero = Constant<value = float {0}>()
            hole = IsNaN(x)  f = Where(hole, zero, x)  y = MatMul(f, w) }""")
        self.assert_outcome(self.convert(model), 0, "24 derived")
        self.assert_outcome(self.convert(graph()), 2, "Its input 'x' holds NaN too")

    def test_no_made_up_step_is_zero(self):
        self.use_samples([{"x": W.reshape(1, 64, 1), "step": np.array(4), "size": np.array(8)}])
        model = graph("""g (float[1,64,1] x, int64 step, int64 size) => (float[1,F,B,2] y) {
            r = Tanh(x)  y = STFT(r, step, , size) }""")
        self.assert_outcome(self.convert(model), 0)

    def test_bfloat16_samples_survive_an_npz_file(self):
        self.use_samples([{"x": W.astype(ir.DataType.BFLOAT16.numpy())}])
        model = graph(
            "g (bfloat16[N,8] x) => (float[N,8] y) { f = Cast<to = 1>(x)  y = MatMul(f, w) }"
        )
        self.assert_outcome(self.convert(model), 0)

    def test_with_none_it_says_how_to_make_some_and_offers_random_ones(self):
        words = "fp16", testing.saved(self.folder, graph()), "-o", self.folder / "half.onnx"
        self.assertRegex(
            commands.refusal(*words), r"(?s)numpy.savez.*x=.*float32 \(N, 8\).*--random"
        )
        said = [commands.succeeding(*words, "--random-samples", "--json").out for _ in range(2)]
        self.assertEqual(*said)
        evidence = json.loads(said[0])["gates"][0]["evidence"]
        self.assertIn("no evidence about real inputs", evidence["remarks"][0])
        self.assertIsNone(evidence["expected_share"])
        self.assertIn("from 1 to", commands.refusal(*words, "--random-samples=0"))


class AdviceTest(GraphCase):
    def test_a_missed_budget_asks_for_a_larger_one(self):
        outcome = self.convert(graph(), "--budget=1e-7")
        self.assert_outcome(outcome, 1, "larger budget")
        self.assertNotIn("samples,", outcome.err)

    def test_a_missed_share_names_the_node_and_its_reason(self):
        outcome = self.convert(graph(), "--keep-fp32=MatMul")
        self.assert_outcome(outcome, 1, "MatMul node .* is FP32: pinned by .*--min-share")
        self.assertNotIn("budget", outcome.err)

    def test_a_source_that_onnx_runtime_refuses_is_blamed(self):
        model = graph()
        model.ir_version = 99
        self.assert_outcome(self.convert(model), 2, "cannot load model.onnx")
