import functools
import json
from pathlib import Path
from unittest import mock

import numpy as np
import onnx
from absl.testing import parameterized
from onnx.reference import ReferenceEvaluator

from enginesmith.common.base.arrays import Sample
from enginesmith.common.base.errors import InputError
from enginesmith.common.delivery.delivery import delivering
from enginesmith.common.gates.coverage import Criteria
from enginesmith.common.gates.metrics import relative_error, relative_l2
from enginesmith.common.graph import testing
from enginesmith.common.precision import ranges
from enginesmith.common.precision.convert import convert
from enginesmith.common.precision.formats import BF16
from enginesmith.common.precision.options import Fp16Options
from enginesmith.common.precision.propagation import Propagation
from enginesmith.common.report.failure import GateError
from enginesmith.common.report.report import Report
from enginesmith.common.runners.choose import runner_for
from enginesmith.models.pipeline.precision_stage import PrecisionStage
from enginesmith.runtime.mocks.cuda_provider import CudaSession
from enginesmith.runtime.mocks.machine import with_gpu

W = {name: testing.noise(seed, 16, 16, scale=0.25) for seed, name in enumerate("uvw")}
SAMPLES = testing.noise_samples({"x": (4, 16)})
MLP = '["/net/first/MatMul"] a = MatMul(x, u)  r = Relu(a)  ["/net/second/MatMul"] y = MatMul(r, v)'


class StageCase(parameterized.TestCase):
    def setUp(self):
        self.folder = Path(self.create_tempdir())

    def graph(self, body, constants="", opset=18, outputs="float[N,16] y", tail="", **weights):
        text = f"g (float[N,16] x) => ({outputs}) <{constants}> {{ {body} }} {tail}".replace(
            "<>", ""
        )
        used = {
            name: array
            for name, array in (W | weights).items()
            if f" {name})" in body or f" {name}," in body
        }
        return testing.proto(text, opset, **used)

    def convert(self, model, samples=SAMPLES, budget=0.002, chain_used=None, **options):
        report = Report("fp16", "m")
        with delivering(self.folder / "half", [], report) as delivery:
            files = testing.saved(self.folder, model), *map(delivery.path, (".onnx", ".plan.json"))
            metrics = Criteria([relative_error(budget)])
            stage = PrecisionStage("fp16", files, samples, metrics, Fp16Options(**options))
            stage.make()
            if chain_used:
                stage.tighten(chain_used)
            stage.conclude(delivery)
        self.half, self.gate = onnx.load(self.folder / "half.onnx"), report.gates[-1]
        onnx.checker.check_model(self.half, full_check=True)
        return report.precision

    def error_on(self, model, x):
        """By ONNX's own evaluator, which computes in real float16."""
        with np.errstate(all="ignore"):
            expected, found = (
                ReferenceEvaluator(m).run(None, {"x": x})[0] for m in (model, self.half)
            )
        return relative_l2(expected, found)

    def reasons(self, precision):
        return {entry["node"]: entry["reason"] for entry in precision.plan["fp32"]}


class ConversionTest(StageCase):
    @parameterized.parameters(13, 17, 21)
    def test_a_tame_graph_is_all_fp16_and_keeps_its_interface(self, opset):
        model = self.graph(MLP, opset=opset)
        onnx.helper.set_model_props(model, {"author": "somebody"})
        precision = self.convert(model)
        self.assertEqual(
            (precision.fp16_share, precision.casts, precision.held_out), (1, 2, ("noise 3",))
        )
        self.assertEqual(
            (self.half.graph.input, self.half.graph.output), (model.graph.input, model.graph.output)
        )
        self.assertEqual(self.half.metadata_props, model.metadata_props)
        self.assertLess(self.error_on(model, testing.noise(9, 7, 16)), 0.002)

    def test_products_in_loops_and_functions_become_fp16(self):
        body = """y = Loop(n, yes, x) <body = b (int64 i, bool go, float[N,16] s) =>
            (bool on, float[N,16] next) {
            on = Identity(go)  next = local.Layer(s, u) }>"""
        tail = """<domain: "local", opset_import: ["": 18]>
            Layer (p, q) => (r) { m = MatMul(p, q)  r = Tanh(m) }"""
        model = self.graph(body, "int64 n = {3}, bool yes = {1}", tail=tail)
        self.assertEqual(self.convert(model).fp16_share, 1)
        self.assertLess(self.error_on(model, testing.noise(9, 4, 16)), 0.002)

    def test_an_outputs_named_axis_stays_although_its_size_can_be_inferred(self):
        model = self.graph(MLP, outputs="float[rows,classes] y")
        self.convert(model)
        self.assertEqual(self.half.graph.output, model.graph.output)

    def test_products_after_a_vendors_operator_become_fp16(self):
        model = self.graph(
            MLP.replace("Relu", "com.microsoft.Gelu") + " z = MatMul(y, w)", outputs="float[N,16] z"
        )
        model.opset_import.add(domain="com.microsoft", version=1)
        self.assertEqual(self.convert(model).fp16_share, 1)

    def test_a_branch_that_no_sample_takes_stays_fp32(self):
        body = """y = If(yes) <then_branch = t () => (float[N,16] a) { a = MatMul(x, u) },
            else_branch = e () => (float[N,16] b) { [untried] b = MatMul(x, u) }>"""
        self.assertIn(
            "no sample reaches it",
            self.reasons(self.convert(self.graph(body, "bool yes = {1}")))["untried"],
        )

    def test_another_format_needs_only_its_value(self):
        """bfloat16 has 8 bits where FP16 has 11, and room for what FP16 has to rescale."""
        model = testing.prepared(
            "g (float[4,16] x) => (float[4,16] y) { y = MatMul(x, u) }", u=W["u"]
        )
        x = testing.noise(9, 4, 16, scale=1e6)
        found = runner_for(convert(model, Propagation(model, BF16).plan({}, {})))({"x": x})["y"]
        self.assertBetween(relative_l2(x @ W["u"], found), 2**-11, 2**-7)

    def test_a_graph_that_is_fp16_already_is_refused(self):
        model = testing.proto("g (float16[N,16] x) => (float16[N,16] y) { y = Neg(x) }")
        with self.assertRaisesRegex(InputError, "no float32 node"):
            self.convert(model)


class RangeTest(StageCase):
    @parameterized.named_parameters(
        (
            "result",
            "Gemm(x, big, bias)",
            {"big": W["u"] * 5e4, "bias": testing.noise(7, 16, scale=3e4)},
            1,
        ),
        ("weights", "MatMul(x, big)", {"big": W["u"] * 1e7}, 1),
        ("tiny_weights", "MatMul(x, big)", {"big": W["u"] * 1e-7}, 1),
        ("input", "MatMul(x, u)", {}, 1e6),
        ("tiny_input", "MatMul(x, u)", {}, 1e-7),
    )
    def test_a_product_out_of_range_is_rescaled_and_stays_fp16(self, product, weights, scale):
        model = self.graph(f"y = {product}", **weights)
        precision = self.convert(model, testing.noise_samples({"x": (4, 16)}, scale=scale))
        self.assertEqual(precision.fp16_share, 1)
        self.assertLen(precision.plan["rescaled"], 1)
        # Twice as large as any sample, which the headroom has to cover.
        self.assertLess(self.error_on(model, testing.noise(9, 4, 16, scale=2 * scale)), 0.002)

    def test_a_norm_goes_to_fp32_whole_with_the_number_that_forces_it(self):
        body = """a = MatMul(x, big)  [square] s = Mul(a, a)  [mean] m = ReduceMean(s)
            [root] r = Sqrt(m)  [divide] d = Div(a, r)  y = MatMul(d, v)"""
        samples = [Sample("ones", {"x": np.ones((1, 16), np.float32)})]
        precision = self.convert(self.graph(body, big=np.full((16, 16), 25, np.float32)), samples)
        self.assertCountEqual(self.reasons(precision), ["square", "mean", "root", "divide"])
        peak = self.reasons(precision)["square"].removeprefix("its result reaches ")
        self.assertBetween(int(peak.replace(",", "")), 400**2, 560**2)  # Derived gains reach 1.4.

    def test_a_guard_holds_for_a_zero_row_that_no_sample_had(self):
        body = "a = MatMul(x, u)  s = Abs(a)  g = Add(s, tiny)  y = Div(a, g)"
        model = self.graph(body, "float tiny = {1e-12}")
        self.convert(model)
        self.assertEqual(self.error_on(model, np.zeros((1, 16), np.float32)), 0)

    def test_a_mask_holds_for_a_fully_masked_row_that_no_sample_had(self):
        body = """a = MatMul(x, u)  off = Greater(x, far)  m = Where(off, lowest, a)
            p = Softmax(m)  y = MatMul(p, v)"""
        model = self.graph(body, "float far = {50}, float lowest = {-3e38}")
        self.convert(model)
        self.assertLess(self.error_on(model, np.full((1, 16), 60, np.float32)), 0.002)

    @parameterized.parameters("Exp(e)", "Pow(k, e)")
    def test_an_exponential_holds_for_twice_the_exponent_of_any_sample(self, power):
        body = f"a = MatMul(x, u)  e = Mul(x, k)  p = {power}  l = Log(p)  y = Add(a, l)"
        model, x = self.graph(body, "float k = {3}"), np.full((1, 16), 2, np.float32)
        self.convert(model, [Sample("twos", {"x": x})], budget=0.01)
        self.assertLess(self.error_on(model, 2 * x), 0.01)

    def test_an_overflow_that_only_the_gate_finds_is_not_blamed_on_the_budget(self):
        model = testing.proto("g (float[3] x, float[3] y) => (float[3] z) { z = Pow(x, y) }")
        sample = Sample("s", {"x": np.float32([1, 2, 3]), "y": np.float32([4, 5, 6])})
        with (
            mock.patch.object(ranges, "_is_exponential", return_value=False),
            self.assertRaisesRegex(GateError, "by overflow.*not the cause. Pin the node"),
        ):
            self.convert(model, [sample], budget=0.01)

    def test_a_sample_far_larger_than_the_others_plans_and_does_not_judge(self):
        model = self.graph("a = MatMul(x, u)  y = Mul(a, a)")
        large = Sample("large", {"x": testing.noise(9, 4, 16, scale=400)})
        self.assertEmpty(self.convert(model, [*SAMPLES[:3], large]).held_out)
        self.assertLess(self.error_on(model, large.inputs["x"]), 0.002)


class SearchTest(StageCase):
    def test_the_one_harmful_product_among_many_is_found(self):
        # Its two results nearly cancel, so their rounding is all that is left.
        twins = np.hstack([W["u"][:, :8], W["u"][:, :8] + 0.01 * W["v"][:, :8]])
        turn = np.linalg.qr(W["w"])[0]
        steps = [f"h{i + 1} = MatMul(h{i}, turn)" for i in range(12)]
        steps[5] = """[culprit] t = MatMul(h5, twins)  p, q = Split<axis=1, num_outputs=2>(t)
            d = Sub(p, q)  h6 = Concat<axis=1>(d, d)"""
        model = self.graph(
            f"h0 = Identity(x) {' '.join(steps)} y = Identity(h12)", twins=twins, turn=turn
        )
        precision = self.convert(model, budget=0.004)
        products = [entry["node"] for entry in precision.plan["fp32"] if entry["op"] == "MatMul"]
        self.assertEqual(products, ["culprit"])
        self.assertLess(self.error_on(model, testing.noise(9, 4, 16)), 0.004)

    def test_a_file_that_is_mostly_fp32_names_the_figure_that_forced_it(self):
        twins = np.tile(np.hstack([W["u"][:, :8], W["u"][:, :8] + 0.01 * W["v"][:, :8]]), 2)
        body = """t = MatMul(x, twins)  p, q, r, s = Split<axis=1, num_outputs=4>(t)
            d = Sub(p, q)  e = Sub(s, r)  h = Concat<axis=1>(d, e)  y = MatMul(h, v)"""
        self.convert(self.graph(body, twins=twins), budget=0.004)
        (remark,) = self.gate.evidence.remarks
        self.assertRegex(remark, r"Most of it is not FP16.*relative_error is .* on .*noise \d")
        self.convert(self.graph(body, twins=twins), budget=0.5)
        self.assertEmpty(self.gate.evidence.remarks)

    def test_so_it_does_where_that_figure_is_not_a_samples(self):
        """The two products differ by a hundredth in a batch of one, and else by their own size."""
        body = """n = Shape<end=1>(x)  f = Cast<to=1>(n)  gain = Sub(f, nearly)  d = Mul(x, gain)
            z = Add(x, d)  p = MatMul(x, u)  q = MatMul(z, u)  y = Sub(q, p)"""
        self.convert(self.graph(body, "float nearly = {0.99}"), budget=0.004, min_share=0)
        (remark,) = self.gate.evidence.remarks
        self.assertRegex(remark, r"Most of it is not FP16.*relative_error is .* on noise 0 at N 1")

    def test_of_a_long_chain_only_the_lossy_spots_stay_fp32(self):
        steps = []
        for i in range(150):
            steps.append(f"p{i} = MatMul(h{i}, small)  t{i} = Tanh(p{i})  s{i} = Add(t{i}, h{i})")
            lossy = f"[up{i}] f{i} = Add(s{i}, k)  [down{i}] h{i + 1} = Sub(f{i}, k)"
            steps.append(lossy if i % 15 == 7 else f"h{i + 1} = Identity(s{i})")
        body = f"h0 = Identity(x) {' '.join(steps)} y = Identity(h150)"
        model = self.graph(body, "float k = {3000}", small=W["u"] / 100)
        precision = self.convert(model, budget=0.01)
        faults = [f"{end}{i}" for i in range(7, 150, 15) for end in ("up", "down")]
        self.assertCountEqual(self.reasons(precision), faults)
        self.assertEqual(precision.casts, 22)

    def test_a_tighter_plan_is_so_beside_the_usual_one_however_wide_the_budget(self):
        model = self.graph("a = MatMul(x, u)  s = Add(a, k)  y = Sub(s, k)", "float k = {30}")
        errors = []
        for chain_used in (None, 1.7):
            self.convert(model, budget=0.5, chain_used=chain_used)
            errors.append(self.error_on(model, testing.noise(99, 4, 16)))
        self.assertLess(errors[1], 0.5 * errors[0])

    def test_a_held_out_sample_fails_the_gate_and_changes_no_plan(self):
        """Its two columns are nearly equal, as no other input's are."""
        body = """p, q = Split<axis=1, num_outputs=2>(x)  [gap] d = Sub(p, q)
            h = Concat<axis=1>(d, d)  y = MatMul(h, u)"""
        half = testing.noise(9, 4, 8)
        twins = Sample("twins", {"x": np.hstack([half, half + testing.noise(8, 4, 8) / 100])})
        with self.assertRaisesRegex(GateError, "twins was held out of the plan.*Put it first"):
            self.convert(self.graph(body), [*SAMPLES[:3], twins])
        self.assertIn("gap", self.reasons(self.convert(self.graph(body), [twins, *SAMPLES[:3]])))

    @parameterized.parameters(
        'Resize<mode="linear">(d, none, same)', "CumSum(d, axis)", "com.microsoft.Gelu(d)"
    )
    def test_a_lossy_spot_is_found_behind_an_operator_with_no_gradient(self, operator):
        body = f"""a = MatMul(x, u)  [up] f = Add(a, k)  [down] d = Sub(f, k)  r = {operator}
            t = Tanh(r)  y = MatMul(t, v)""".replace("none", "")
        model = self.graph(body, "float k = {3000}, float[2] same = {1, 1}, int64 axis = {1}")
        model.opset_import.add(domain="com.microsoft", version=1)
        self.assertCountEqual(self.reasons(self.convert(model, budget=0.01)), ["up", "down"])

    def test_a_lossy_spot_is_found_inside_a_loop_and_before_a_choice(self):
        body = """z = Loop(n, yes, x) <body = b (int64 i, bool go, float[N,16] s) =>
            (bool on, float[N,16] next) { on = Identity(go)  m = MatMul(s, u)
            [up] f = Add(m, k)  [down] d = Sub(f, k)  next = Tanh(d) }>
            y = ArgMax<axis=1, keepdims=0>(z)"""
        constants = "int64 n = {3}, bool yes = {1}, float k = {3000}"
        precision = self.convert(self.graph(body, constants, outputs="int64[N] y"))
        self.assertContainsSubset(["up", "down"], self.reasons(precision))
        self.assertEqual(precision.fp16_share, 1)

    def test_trials_run_on_a_mock_gpu_and_give_the_same_plan(self):
        body = "a = MatMul(x, u)  [up] f = Add(a, k)  [down] d = Sub(f, k)  y = MatMul(d, v)"
        model = self.graph(body, "float k = {3000}")
        expected = self.convert(model).plan
        with_gpu(self)
        self.assertEqual(self.convert(model).plan, expected)
        self.assertIn({"use_tf32": "0"}, CudaSession.made)

    def test_a_budget_out_of_reach_says_what_was_reached_and_writes_no_graph(self):
        with self.assertRaisesRegex(GateError, r"relative_error is 0.000\d+ \(limit 1e-07\)"):
            self.convert(self.graph(MLP), budget=1e-7)
        self.assertFalse((self.folder / "half.onnx").exists())

    def test_too_little_fp16_fails_the_gate(self):
        with self.assertRaisesRegex(GateError, "fp32_share is 0.5"):
            self.convert(self.graph(MLP), keep_fp32=("first",), min_share=0.9)


class PlanTest(StageCase):
    def test_a_weight_in_external_data_can_stay_fp32(self):
        saved = functools.partial(onnx.save, save_as_external_data=True, size_threshold=0)
        with mock.patch.object(onnx, "save", saved):
            self.assertEqual(self.convert(self.graph(MLP), keep_fp32=("second",)).fp16_share, 0.5)

    def test_a_pin_gives_the_module_and_the_reason(self):
        (entry,) = self.convert(self.graph(MLP), keep_fp32=("net.sec*",)).plan["fp32"]
        self.assertEqual(
            (entry["module"], entry["reason"]), ("net.second", "pinned by the pattern 'net.sec*'")
        )
        with self.assertRaisesRegex(InputError, "'third' matches no node"):
            self.convert(self.graph(MLP), keep_fp32=("third",))

    @parameterized.parameters("half.plan.json", "half.report.json")
    def test_a_saved_plan_gives_the_same_file(self, name):
        self.convert(self.graph(MLP), keep_fp32=("second",))
        first, saved = self.half, self.folder / "saved.json"
        saved.write_text((self.folder / name).read_text(), encoding="utf-8-sig", newline="\r\n")
        self.assertEqual(self.convert(self.graph(MLP), plan=saved).strategy, "saved plan")
        self.assertEqual(self.half, first)

    def test_a_plan_is_gated_and_refused_for_another_graph_or_release(self):
        self.convert(self.graph(MLP))
        plan = self.folder / "half.plan.json"
        with self.assertRaisesRegex(GateError, "overflow"):
            self.convert(
                self.graph(MLP), testing.noise_samples({"x": (4, 16)}, scale=1e5), plan=plan
            )
        with self.assertRaisesRegex(InputError, "another graph"):
            self.convert(self.graph(MLP.replace("Relu", "Tanh")), plan=plan)
        plan.write_text(json.dumps(json.loads(plan.read_text()) | {"version": 3}))
        with self.assertRaisesRegex(InputError, "Upgrade"):
            self.convert(self.graph(MLP), plan=plan)

    def test_the_blocklist_meets_the_same_gate(self):
        self.assertEqual(self.convert(self.graph(MLP), strategy="blocklist").fp16_share, 1)
        with self.assertRaises(GateError):
            self.convert(
                self.graph(MLP),
                testing.noise_samples({"x": (4, 16)}, scale=1e5),
                strategy="blocklist",
            )
