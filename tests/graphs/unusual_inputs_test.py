"""A file that is right on the samples, and wrong on inputs that production has, fails."""

import json

import numpy as np
import onnx
from absl.testing import parameterized

import enginesmith
from enginesmith.common.graph import testing
from enginesmith.common.runners.choose import runner_for
from enginesmith.tests.support import commands
from enginesmith.tests.support.graph_commands import GraphCase, graph
from enginesmith.tests.support.quantize_graphs import QuantizeCase, dense, residual, weight


def of_x(body, constants="float one = {1}"):
    return graph(f"g (float[N,8] x) => (float[N,8] y) <{constants}> {{ {body} }}")


BIASED = "p = MatMul(x, w) y = Add(p, one)"


class ProbesTest(GraphCase):
    def off_on_zeros(self, by, tail="y = Add(s, d)"):
        return of_x(
            f"""p = MatMul(x, w)  s = Add(p, one)  a = Abs(x)  m = ReduceMax(a)
            z = Less(m, tiny)  f = Cast<to=1>(z)  d = Mul(f, by)  {tail}""",
            f"float one = {{1}}, float tiny = {{1e-6}}, float by = {{{by}}}",
        )

    @parameterized.parameters((0.005, 0), (0.02, 1))
    def test_an_fp32_file_has_its_own_limits_there(self, by, status):
        outcome = self.check(of_x(BIASED), self.off_on_zeros(by))
        self.assert_outcome(outcome, status, r"0.02 \(limit 0.01\) on the probe 'zeros'" * status)

    @parameterized.parameters((0.05, 0), (0.2, 1))
    def test_a_narrow_file_has_ten_times_its_limits(self, by, status):
        half = self.off_on_zeros(by, "t = Add(s, d)  h = Cast<to=10>(t)  y = Cast<to=1>(h)")
        self.assert_outcome(self.check(of_x(BIASED), half), status, "probe" * status)

    def test_a_probe_is_excused_where_the_reference_is_as_unstable(self):
        """On constant rows every value ties, and the two files break a tie differently."""
        text = "g (float[N,8] x) => (int64[N,1] y) { y = ArgMax<axis=1, select_last_index=%d>(a) }"
        self.use_samples({"x": np.abs(testing.noise(seed, 2, 8))} for seed in range(4))
        # Zeros stay exact under any noise, so there the files have to agree.
        outcome = self.check(*(graph(text.replace("(a)", "(x)") % last) for last in (0, 1)))
        self.assert_outcome(outcome, 1, "on the probe 'zeros'")
        ramp = "<float[8] r = {8e-9,7e-9,6e-9,5e-9,4e-9,3e-9,2e-9,1e-9}> { a = Add(x, r)"
        outcome = self.check(*(graph(text.replace("{", ramp) % last) for last in (0, 1)), "--json")
        self.assert_outcome(outcome, 0, "where the reference itself is unstable")

    def test_the_planner_meets_a_probe_on_which_rounding_is_magnified(self):
        """Each input is scaled by its own deviation, and the channels' peaks nearly agree."""
        peaks = np.float32([1, 0.9993, 0.9996]).reshape(1, 3, 1, 1)
        photos = [np.random.default_rng(s).random((1, 3, 16, 16), np.float32) for s in range(4)]
        self.use_samples({"x": p / p.max((2, 3), keepdims=True) * peaks} for p in photos)
        model = graph(
            """g (float[1,3,16,16] x) => (float[1,8,14,14] y) { m = ReduceMean(x)  c = Sub(x, m)
            a = Abs(c)  d = ReduceMean(a)  n = Div(c, d)  y = Conv(n, w) }""",
            weight(0, 8, 3, 3, 3),
        )
        self.assert_outcome(self.convert(model, "--strategy=blocklist"), 1, "on the probe")
        self.assert_outcome(self.convert(model), 0, "FP16: 100.0% of multiply-adds")
        flat = {"x": np.ones((1, 3, 16, 16), np.float32) * peaks}
        wanted, found = (runner_for(p)(flat)["y"] for p in (self.folder / "model.onnx", self.half))
        np.testing.assert_allclose(found, wanted, atol=0.02 * np.abs(wanted).max())


class DerivedTest(GraphCase):
    """The samples are all ±1, and the files are wrong only past that."""

    def setUp(self):
        super().setUp()
        self.use_samples({"x": np.sign(testing.noise(seed, 2, 8))} for seed in range(4))

    def test_one_infinity_fails(self):
        overflowing = of_x(
            "s = Mul(x, k)  h = Cast<to=10>(s)  f = Cast<to=1>(h)  y = Div(f, k)",
            "float k = {52000}",
        )
        outcome = self.check(of_x("y = Identity(x)"), overflowing)
        self.assert_outcome(outcome, 1, "an infinity that the reference lacks on variant")

    @parameterized.parameters((1.0, 1), (1.33, 0))
    def test_a_large_share_of_misses_fails(self, top, status):
        outcome = self.check(*(of_x("y = Min(x, k)", f"float k = {{{k}}}") for k in (9.0, top)))
        self.assert_outcome(outcome, status, "of 24 derived samples miss" * status)


class JoinedOutputTest(QuantizeCase):
    HEAD = """g (float[N,64] x) => (float[N,7] y) <float side = {640}, float k = {%s}> {
        b = MatMul(x, u)  g = Sigmoid(b)  boxes = Mul(g, side)
        c = MatMul(x, v)  s = Sigmoid(c)  scores = Mul(s, k)  y = Concat<axis=1>(boxes, scores) }"""

    def head(self, gain):
        return testing.proto(self.HEAD % gain, u=weight(0, 64, 4), v=3 * weight(1, 64, 3))

    def test_a_detector_whose_scores_are_zero_fails(self):
        outcome = self.check(self.head(1.0), self.head(0.0))
        self.assert_outcome(outcome, 1, "judged in parts, along axis 1: 0 to 3; 4 to 6")


class RangeOfValuesTest(QuantizeCase):
    def test_dim_photos_calibrate_for_bright_ones(self):
        def photo(seed, top=0.2):
            return np.random.default_rng(seed).random((1, 4, 16, 16), np.float32) * top

        self.draw(photo)
        self.passing(residual(4, 16), "--budget=0.08")
        model, bright = enginesmith.load(self.output), photo(0, 1.0)
        self.assertEqual(model.contract.values, {"x": (0, 1)})
        wanted = runner_for(self.source)({"x": bright})["y"]
        self.assertLess(
            np.linalg.norm(model(x=bright)["y"] - wanted), 0.08 * np.linalg.norm(wanted)
        )
        with self.assertRaisesRegex(enginesmith.InputError, "calibrated for 0 to 1"):
            model(x=bright * 255)

    def test_another_input_is_good_for_half_as_much_again_as_the_samples(self):
        self.passing(dense())
        seen = np.array([np.load(file)["x"] for file in self.samples.iterdir()])
        stored = json.loads((self.folder / "q.report.json").read_text())["contract"]["values"]
        self.assertAlmostEqual(np.ptp(stored["x"]), 1.5 * np.ptp(seen), places=5)


class EightBitFileTest(QuantizeCase):
    def test_load_runs_it_as_it_was_gated(self):
        """ONNX Runtime's optimiser drops a Relu in front of an FP8 quantiser."""
        self.draw(lambda seed: np.abs(testing.noise(seed, 8, 64)) * 3e4)
        model = dense("a = MatMul(x, u)  r = Relu(a)  y = MatMul(r, v)")
        self.passing(model, "--precision=fp8", "--budget=0.1")
        inputs = {"x": np.abs(testing.noise(0, 8, 64)) * 2e4}
        wanted, found = (
            runner_for(self.source)(inputs)["y"],
            enginesmith.load(self.output)(inputs)["y"],
        )
        self.assertLess(np.linalg.norm(found - wanted), 0.1 * np.linalg.norm(wanted))

        repository = self.folder / "repository"
        commands.succeeding("bundle", "triton", self.folder / "q.report.json", "-o", repository)
        self.assertIn("graph { level: 2 }", (repository / "q/config.pbtxt").read_text())

    def test_fp16_says_that_it_is_8_bit_already(self):
        self.passing(dense())
        self.assert_outcome(self.convert(onnx.load(self.output)), 2, r"8-bit \(INT8\) already")


class BuildingTest(GraphCase):
    def build(self, model, *flags):
        source = (
            model if not isinstance(model, onnx.ModelProto) else testing.saved(self.folder, model)
        )
        return commands.enginesmith("build", source, "-o", self.folder / "m.engine", *flags)

    def test_an_attention_with_its_guard_in_fp32_builds_and_still_guards(self):
        shapes = {"q": (1, 2, 9, 64), "k": (1, 2, 64, 9), "v": (1, 2, 9, 64), "mask": (1, 1, 9, 9)}
        samples = [s.inputs for s in testing.noise_samples(shapes, scale=0.5)]
        self.use_samples(samples)
        model = graph("""g (float[1,2,9,64] q, float[1,2,64,9] k, float[1,2,9,64] v,
            float[1,1,9,9] mask) => (float[1,2,9,64] y) <float zero = {0}> {
            s = MatMul(q, k)  a = Add(s, mask)  p = Softmax(a)
            n = IsNaN(p)  g = Where(n, zero, p)  y = MatMul(g, v) }""")
        self.assert_outcome(self.convert(model, "--keep-fp32=Softmax", "--keep-fp32=Add"), 0)
        self.assert_outcome(self.build(self.half), 0)
        masked = {**samples[0], "mask": np.full(shapes["mask"], -np.inf, np.float32)}
        self.assertFalse(runner_for(self.half)(masked)["y"].any())

    def test_memory_that_is_allocated_at_run_time_counts(self):
        model = testing.proto(
            """g (float[B,3,H,W] x) => (float[B,3,H,W] y) {
            a = Conv<pads=[1,1,1,1]>(x, u)  r = Relu(a)  y = Conv<pads=[1,1,1,1]>(r, v) }""",
            u=weight(0, 64, 3, 3, 3),
            v=weight(1, 3, 64, 3, 3),
        )
        axes = "--axis=B=1:1:8", "--axis=H=64:512:2160", "--axis=W=64:512:3840"
        outcome = self.build(model, *axes, "--max-memory=1GB", "--json")
        self.assertEqual(outcome.status, 1)
        hidden = 8 * 64 * 2160 * 3840 * 4
        self.assertGreater(json.loads(outcome.out)["engine"]["activation_bytes"], hidden)

    def test_an_input_that_decides_a_size_needs_its_range(self):
        model = graph("""g (float[1,64] x, int64[1] at) => (float[1,4] y)
            <int64[1] four = {4}, int64[1] axis = {1}> {
            e = Add(at, four) y = Slice(x, at, e, axis) }""")
        self.assert_outcome(self.build(model), 2, "values of the input 'at' decide a size")
        given = "--min-shapes=at:0", "--opt-shapes=at:4", "--max-shapes=at:60"
        self.assert_outcome(self.build(model, *given), 0)
        index = graph("g (float[9,8] x, int64[1] at) => (float[1,8] y) { y = Gather(x, at) }")
        self.assert_outcome(self.build(index, *given), 2, "its values decide no size")
