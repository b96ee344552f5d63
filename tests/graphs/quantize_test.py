"""`enginesmith quantize`: the files that it writes, its search, its plans and its refusals."""

import json
from pathlib import Path

import numpy as np
import onnx
from absl.testing import parameterized

from enginesmith.common.graph import testing
from enginesmith.common.report.kernels import KernelCount
from enginesmith.common.report.report import Precision
from enginesmith.tests.support import commands
from enginesmith.tests.support.quantize_graphs import (
    IMAGE,
    ROWS,
    QuantizeCase,
    cancelling,
    dense,
    reasons,
    residual,
    weight,
)

TRAPS = Path(__file__).parents[1] / "data" / "traps"


class FormTest(QuantizeCase):
    @parameterized.parameters(("int8", "int8", 0.05, (64,)), ("fp8", "float8_e4m3fn", 0.1, ()))
    def test_both_operands_are_dequantised_and_weights_have_8_bits(
        self, name, kind, budget, scales
    ):
        model = dense()
        precision = self.passing(model, "--precision", name, "--budget", budget)
        self.assertEqual((precision["format"], precision["shares"]), (name, {name: 1}))
        for product in ("first", "second"):
            data, weights = self.feeding(product)
            self.assertEqual({data.op_type, weights.op_type}, {"DequantizeLinear"})
            codes, scale, zero = map(self.stored, weights.input)
            self.assertEqual((codes.dtype.name, scale.shape, zero.any()), (kind, scales, False))
            self.assertEqual((self.stored(data.input[1]).shape, scale.dtype), ((), np.float16))
        floats = [t for t in self.written.graph.initializer if t.data_type in (1, 10)]
        self.assertLessEqual(max(np.prod(tensor.dims) for tensor in floats), 64)
        for side in ("input", "output"):
            self.assertEqual(getattr(self.written.graph, side), getattr(model.graph, side))
        self.assertBetween(self.unseen_error(), budget / 10, budget)

    def test_a_residual_sum_reads_the_tensor_that_the_convolution_reads(self):
        self.draw(lambda seed: testing.noise(seed, *IMAGE))
        self.assertEqual(self.passing(residual(), "--budget", 0.1)["shares"], {"int8": 1})
        for block in range(2):
            own, skipped = self.feeding(f"sum{block}")
            self.assertEqual(
                (own.name, skipped), (f"outer{block}", self.feeding(f"inner{block}")[0])
            )
        self.assertLess(self.unseen_error(), 0.05)

    def test_the_verdict_sets_the_engine_beside_fp16s_and_says_if_it_runs_more(self):
        self.draw(lambda seed: testing.noise(seed, *IMAGE))
        self.mock_builder.close()
        stored = self.passing(residual(), "--budget", 0.1)["engines"]
        self.assertGreater(stored["int8"]["kernels"], stored["fp16"]["kernels"])
        self.assertEqual([{*stored[n]["formats"].values()} for n in stored], [{"int8"}, {"fp16"}])
        counts = {"int8": KernelCount(9, 100), "fp16": KernelCount(9, 200)}
        for change, count in (({}, 1), ({"int8": KernelCount(10, 300)}, 2), ({"fp16": None}, 1)):
            said = list(Precision("", 0, 0, format="int8", engines=counts | change).beside_fp16())
            self.assertLen(said, count)
            self.assertEqual("more kernels and writes more bytes" in said[-1], count == 2)
        self.assertIn("could not be counted", said[0])

    def test_the_engine_keeps_the_weights_in_8_bits(self):
        self.draw(lambda seed: testing.noise(seed, 1, 256, 8, 8))
        model = residual(256, 8, blocks=1)
        self.passing(model)
        self.assert_outcome(self.convert(model), 0)
        eight, half = (
            json.loads(commands.succeeding("build", path, "-o", f"{path}.engine", "--json").out)
            for path in (self.output, self.half)
        )
        self.assertLess(eight["engine"]["weight_bytes"], 0.6 * half["engine"]["weight_bytes"])

    @parameterized.parameters(
        ("Conv<strides=[2,2], dilations=[2,1], pads=[1,2,0,1]>", (8, 16, 3, 2)),
        ('Conv<auto_pad="SAME_LOWER", strides=[2,2]>', (8, 16, 3, 3)),
        ("Conv<group=16>", (16, 1, 3, 3)),
        ("Conv<group=4>", (8, 4, 1, 1)),
        ("ConvTranspose<strides=[2,2]>", (16, 8, 2, 2)),
    )
    def test_each_kind_of_convolution_is_right(self, operator, shape):
        self.draw(lambda seed: testing.noise(seed, *IMAGE) + 1)
        text = f"g (float[1,16,12,12] x) => (float[1,C,H,W] y) {{ y = {operator}(x, w) }}"
        self.assertEqual(
            self.passing(testing.proto(text, w=weight(1, *shape)))["shares"], {"int8": 1}
        )
        self.assertLess(self.unseen_error(), 0.03)

    def test_an_attentions_own_products_stay_fp16(self):
        body = """q = MatMul(x, u)  k = MatMul(x, v)  t = Transpose(k)  [scores] s = MatMul(q, t)
            p = Softmax(s)  [mix] y = MatMul(p, x)"""
        precision = self.passing(dense(body, u=weight(1, 64, 64) / 8), "--budget", 0.1)
        self.assertCountEqual(reasons(precision, "fp16"), ["scores", "mix"])
        self.assertLen(reasons(precision, "int8"), 2)

    def test_a_product_past_fp16s_range_has_fp32_around_it(self):
        self.passing(dense("[big] y = MatMul(x, u)", u=1e6 * weight(1, 64, 64)))
        self.assertEqual(self.stored(self.feeding("big")[1].input[1]).dtype, np.float32)
        self.assertLess(self.unseen_error(), 0.05)


class SearchTest(QuantizeCase):
    def test_one_harmful_product_among_many_is_left_out_with_its_figure(self):
        precision = self.passing(cancelling(), "--budget", 0.1)
        self.assertLen(reasons(precision, "int8"), 6)
        left_out = reasons(precision, "fp16") | reasons(precision, "fp32")
        self.assertRegex(left_out["culprit"], r"moves the output by [\d.]+ of the budget")
        self.assertLess(self.unseen_error(), 0.1)

    def test_a_larger_budget_buys_a_larger_share_and_the_page_plots_it(self):
        tight, wide = (self.passing(dense(), "--budget", budget) for budget in (0.022, 0.05))
        self.assertEqual((tight["shares"]["int8"], wide["shares"]["int8"]), (0.5, 1))
        errors = {point["share"]: point["value"] for point in tight["curve"]}
        self.assertLess(errors[0.5], errors[1])
        self.assertIn("INT8 share", (self.folder / "q.report.html").read_text())

    def test_a_channel_that_stands_out_is_smoothed(self):
        gains = np.r_[100, np.ones(63)].astype(np.float32)
        self.draw(lambda seed: testing.noise(seed, *ROWS) * gains)
        precision = self.passing(
            dense("[p] y = MatMul(x, u)", u=weight(1, 64, 64) / gains[:, None])
        )
        self.assertIn("smoothed", reasons(precision, "int8")["p"])
        self.assertLess(self.unseen_error(), 0.05)

    def test_smoothing_between_convolutions_adds_no_node(self):
        gains = np.r_[100, np.ones(15)].astype(np.float32)[:, None, None]
        text = """g (float[1,16,12,12] x) => (float[1,16,12,12] y) {
            a = Conv(x, u)  r = Relu(a)  [p] y = Conv(r, v) }"""
        u, v = weight(1, 16, 16, 1, 1) * gains[..., None], weight(2, 16, 16, 1, 1) / gains
        self.draw(lambda seed: testing.noise(seed, *IMAGE))
        precision = self.passing(testing.proto(text, u=u, v=v), "--min-share", 1)
        self.assertIn("smoothed", reasons(precision, "int8")["p"])
        self.assertNotIn("Mul", [node.op_type for node in self.written.graph.node])
        self.assertLess(self.unseen_error(), 0.05)

    @parameterized.parameters(2, 3, 4)
    def test_a_few_samples_do_not_make_a_file_that_clips_other_inputs(self, count):
        """Among so few rows, some channels are quiet only by chance."""
        self.use_samples({"x": testing.noise(seed, *ROWS)} for seed in range(count))
        self.passing(onnx.load(TRAPS / "rms_norm_overflow" / "model.onnx"))
        self.assertLess(max(map(self.unseen_error, range(900, 940))), 0.05)

    @parameterized.parameters("N=8:8:8", "N=1:8:64")
    def test_the_last_samples_give_the_scales_no_more_than_their_range(self, axis):
        held_out = self.passing(dense(), "--axis", axis)["held_out"]
        self.assertEqual([Path(name).name for name in held_out], ["6.npz", "7.npz"])
        first = self.written
        np.savez(self.samples / "7.npz", x=np.load(self.samples / "7.npz")["x"][:, ::-1])
        self.passing(dense(), "--axis", axis)
        self.assertEqual(self.written.graph, first.graph)

    def test_a_budget_out_of_reach_names_one_that_is_not_and_writes_no_graph(self):
        outcome = self.quantize(dense(), "--budget", 0.002)
        self.assert_outcome(outcome, 1, "by INT8 share: relative_error 0.0")
        self.assertEqual([p.name for p in self.folder.glob("q.*") if "failed" not in p.name], [])
        self.passing(dense(), "--budget", outcome.err.split("A limit of ")[1].split()[0])

    def test_too_little_in_8_bits_fails_the_gate(self):
        outcome = self.quantize(dense(), "--keep-fp16", "first", "--min-share", 0.9)
        self.assert_outcome(outcome, 1, "not_int8_share is 0.5.*pinned")

    def test_labels_limit_the_fall_in_accuracy(self):
        """Classes 0 and 1 differ by less than a step, so 8 bits guess between them."""
        u = weight(1, 64, 64) * np.r_[1, 1, np.full(62, 1e-3)].astype(np.float32)
        u[:, 1] = u[:, 0] + 0.002 * weight(2, 64, 1)[:, 0]
        model, inputs = dense("y = MatMul(x, u)", u=u), [self._one(seed) for seed in range(8)]
        self.use_samples({"x": x, "labels": (x @ u).argmax(1)} for x in inputs)
        self.passing(model)
        self.assert_outcome(self.quantize(model, "--max-accuracy-drop", 0.5), 1, "accuracy_drop is")


class PlanTest(QuantizeCase):
    @parameterized.parameters("int8", "fp8", "bf16")
    def test_a_saved_plan_gives_the_same_file(self, name):
        flags = "--precision", name, "--budget", 0.1
        plan = self.passing(dense(), *flags, "--keep-fp16", "first")["plan"]
        self.assertEqual((plan["version"], plan["precision"]), (2, name))
        first, saved = self.written, self.folder / "saved.JSON"
        saved.write_text(json.dumps(plan, indent=1), encoding="utf-8-sig", newline="\r\n")
        self.assertEqual(self.passing(dense(), *flags, "--plan", saved)["strategy"], "saved plan")
        self.assertEqual(self.written, first)

    def test_a_plan_is_gated_and_is_for_one_precision(self):
        self.passing(dense())
        plan = (self.folder / "q.plan.json").rename(self.folder / "saved.json")
        self.assert_outcome(self.quantize(dense(), "--plan", plan, "--budget", 0.005), 1, "FAILED")
        self.assert_outcome(self.convert(dense(), "--plan", plan), 2, "is for int8")


class Bf16Test(QuantizeCase):
    @parameterized.parameters("attention_mask", "product_overflow", "rms_norm_overflow")
    def test_what_overflows_fp16_needs_no_rescaling(self, name):
        self.samples = TRAPS / name
        model = onnx.load(TRAPS / name / "model.onnx")
        precision = self.passing(model, "--precision", "bf16")
        self.assertEqual((precision["shares"], precision["plan"]["rescaled"]), ({"bf16": 1}, []))
        commands.succeeding("build", self.output, "-o", self.folder / "q.engine")

    def test_operators_that_the_builder_refuses_in_bf16_stay_wide_and_the_file_builds(self):
        text = """g (float[1,8,8,8] x) => (float[7,1,7,8] y) {
            a = Conv<pads=[1,1,1,1]>(x, k)  h = HardSwish(a)  n = LpNormalization<axis=1>(h)
            t = ConvTranspose<pads=[1,1,1,1]>(n, k)  m = MeanVarianceNormalization<axes=[0,2,3]>(t)
            p = LpPool<kernel_shape=[2,2]>(m)  s = Squeeze(p)  r = Transpose<perm=[1,2,0]>(s)
            y = GRU<hidden_size=8, linear_before_reset=1>(r, w, w) }"""
        self.use_samples({"x": testing.noise(seed, 1, 8, 8, 8)} for seed in range(4))
        model = testing.proto(text, 22, k=weight(0, 8, 8, 3, 3), w=weight(1, 1, 24, 8))
        precision = self.passing(model, "--precision", "bf16", "--budget", 0.1)
        self.assertGreater(precision["shares"]["bf16"], 0.3)
        commands.succeeding("build", self.output, "-o", self.folder / "q.engine")

    def test_a_product_that_needs_more_digits_gets_them(self):
        precision = self.passing(cancelling(), "--precision", "bf16", "--budget", 0.1)
        self.assertIn("culprit", reasons(precision, "fp16"))
        self.assertGreater(precision["shares"]["bf16"], 0.8)

    def test_its_gate_can_fail(self):
        self.assert_outcome(
            self.quantize(dense(), "--precision=bf16", "--budget=1e-4"), 1, "FAILED"
        )


class RefusalTest(QuantizeCase):
    def test_copies_of_one_sample_cannot_both_calibrate_and_judge(self):
        self.draw(lambda _: testing.noise(0, *ROWS))
        self.assert_outcome(self.quantize(dense()), 2, "At least 2 different samples")

    def test_a_graph_with_no_stored_weight_is_refused(self):
        self.assert_outcome(self.quantize(dense("y = Tanh(x)")), 2, "No node of the graph can be")

    def test_a_graph_that_has_8_bits_already_is_refused(self):
        self.passing(dense())
        self.assert_outcome(self.quantize(self.written), 2, "INT8")

    def test_fp8_for_a_gpu_that_lacks_it_is_an_error(self):
        self.draw(lambda seed: testing.noise(seed, *IMAGE))
        self.passing(residual(), "--precision=fp8", "--budget=0.1")
        build = "build", self.output, "-o", self.folder / "q.engine"
        self.assertIn("SM 89", commands.refusal(*build, "--rtx-target", 86))
        self.assertIn("SM 89, 120", commands.succeeding(*build).out)
