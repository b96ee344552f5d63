import weakref

import hypothesis
import numpy as np
from absl.testing import absltest, parameterized
from hypothesis import strategies
from onnx.reference import ReferenceEvaluator

from enginesmith.common.base.errors import InputError
from enginesmith.common.graph import testing
from enginesmith.common.runners.interpreter import Interpreter
from enginesmith.common.runners.kernels import cast
from enginesmith.common.runners.onnx_runtime import OnnxRuntime

RMS_NORM = """g (float[2] x) => (float[2] y) {
    h = Cast<to=10>(x)  s = Mul(h, h)  m = ReduceMean(s)  r = Sqrt(m)  d = Div(h, r)
    y = Cast<to=1>(d) }"""
# IEEE 754 defines each of these results to the bit.
EXACTLY_ROUNDED = (
    "Add({}, {})",
    "Sub({}, {})",
    "Mul({}, {})",
    "Div({}, {})",
    "Sqrt({})",
    "Neg({})",
    "Floor({})",
)


def both(text, **inputs):
    with np.errstate(all="ignore"):
        expected = ReferenceEvaluator(testing.proto(text)).run(None, inputs)
    return list(Interpreter(testing.prepared(text))(inputs).values()), expected


class RoundingTest(parameterized.TestCase):
    def test_an_overflow_that_onnx_runtime_hides_shows(self):
        x = np.array([300, 400], np.float32)
        hidden = OnnxRuntime(testing.saved(self.create_tempdir(), testing.proto(RMS_NORM)))(
            {"x": x}
        )
        np.testing.assert_allclose(hidden["y"], x / np.sqrt(125000), rtol=1e-3)
        (found,), (expected,) = both(RMS_NORM, x=x)
        self.assertEqual((found.tolist(), expected.tolist()), ([0, 0], [0, 0]))

    def test_every_rounding_boundary_is_numpys(self):
        halves = np.arange(0x7C00, dtype=np.uint16).view(np.float16).astype(np.float32)
        ties = np.append((halves[:-1] + halves[1:]) / 2, np.float32(65520))
        values = np.concatenate([halves, ties, np.nextafter(ties, 0), np.nextafter(ties, np.inf)])
        with np.errstate(over="ignore"):
            for signed in (values, -values):
                np.testing.assert_array_equal(cast(signed, np.float16), signed.astype(np.float16))

    @hypothesis.settings(max_examples=60, derandomize=True, deadline=None, database=None)
    @hypothesis.given(
        strategies.lists(
            strategies.tuples(
                strategies.sampled_from(EXACTLY_ROUNDED),
                strategies.integers(0, 99),
                strategies.integers(0, 99),
            ),
            min_size=1,
            max_size=12,
        ),
        strategies.sampled_from([1e-6, 1e-3, 1, 300]),
    )
    def test_random_graphs_equal_the_reference_to_the_bit(self, steps, scale):
        names, lines = ["a", "b"], []
        for operator, first, second in steps:
            operands = names[first % len(names)], names[second % len(names)]
            lines.append(f"v{len(names)} = {operator.format(*operands)}")
            names.append(f"v{len(names)}")
        outputs = ", ".join(f"float16[64] {name}" for name in names[2:])
        text = f"g (float16[64] a, float16[64] b) => ({outputs}) {{ {' '.join(lines)} }}"
        a, b = (testing.noise(seed, 64, scale=scale).astype(np.float16) for seed in (1, 2))
        for found, expected in zip(*both(text, a=a, b=b), strict=True):
            np.testing.assert_array_equal(found, expected)

    def test_a_product_accumulates_in_float32_and_rounds_once(self):
        text = "g (float16[1,4096] a, float16[4096,1] b) => (float16[1,1] y) { y = MatMul(a, b) }"
        ones = np.ones((1, 4096), np.float16)
        self.assertEqual(
            Interpreter(testing.prepared(text))({"a": ones, "b": ones.T.copy()})["y"], 4096
        )


class ControlFlowTest(parameterized.TestCase):
    @parameterized.parameters(
        """g (float16[3,2] x, bool c) => (float16[3,2] y) { s = Mul(x, x)
            y = If(c) <then_branch = t () => (float16[3,2] a) { a = Add(s, x) },
                       else_branch = e () => (float16[3,2] b) { b = Neg(x) }> }""",
        """g (float16[3,2] x, bool c) => (float16[3,2] y, float16[3,2] all) <int64 n = {1}> {
            y, rows = Loop(n, c, x) <body = b (int64 i, bool go, float16[3,2] v) =>
                (bool on, float16[3,2] next, float16[3,2] row) {
                on = Identity(go)  next = Mul(v, x)  row = Neg(next) }>
            all = Identity(y) }""",
        """g (float16[3,2] x, bool c) => (float16[2] y, float16[3,2] all) <int64 z = {0}> {
            first = Gather(x, z)
            y, all = Scan(first, x) <num_scan_inputs = 1, body = b (float16[2] s, float16[2] v)
                => (float16[2] next, float16[2] row) { next = Mul(s, v)  row = Neg(next) }> }""",
        """g (float16[3,2] x, bool c) => (float16[3,2] y) { y = local.Cube(x) }
        <domain: "local", opset_import: ["": 18]>
        Cube (v) => (r) { s = Mul(v, v)  r = Mul(s, v) }""",
    )
    def test_nodes_in_bodies_round_as_the_reference_does(self, text):
        x = testing.noise(0, 3, 2, scale=200).astype(np.float16)
        for found, expected in zip(*both(text, x=x, c=np.array(True)), strict=True):
            np.testing.assert_array_equal(found, expected)

    def test_loops_and_reversed_scans_and_sequences_agree_with_onnx_runtime(self):
        text = """g (float[3,2] x) =>
            (float[3,2] y, float[?,3,2] rows, float[2,3] scanned, float[?,?] joined)
            <int64 n = {9}, int64 last = {3}, bool yes = {1}> {
            y, rows = Loop(n, yes, x) <body = b (int64 i, bool go, float[3,2] v) =>
                (bool on, float[3,2] next, float[3,2] row) {
                on = Less(i, last)  next = Add(v, x)  row = Neg(v) }>
            scanned = Scan(x) <num_scan_inputs = 1, scan_input_directions = [1],
                scan_output_axes = [1],
                body = s (float[2] item) => (float[2] twice) { twice = Add(item, item) }>
            parts = SplitToSequence(x)  joined = ConcatFromSequence<axis = 1>(parts) }"""
        inputs = {"x": testing.noise(0, 3, 2)}
        expected = OnnxRuntime(testing.saved(self.create_tempdir(), testing.proto(text)))(inputs)
        for name, found in Interpreter(testing.prepared(text))(inputs).items():
            np.testing.assert_array_equal(found, expected[name], name)


class RefusalTest(absltest.TestCase):
    def test_an_operator_that_cannot_run_is_named(self):
        model = testing.prepared("g (float[1] x) => (float[1] y) { [odd] y = local.Mystery(x) }")
        with self.assertRaisesRegex(InputError, "local::Mystery node 'odd'"):
            Interpreter(model)({"x": np.ones(1, np.float32)})

    def test_tensors_are_freed_after_their_last_use(self):
        chain = " ".join(f"v{i + 1} = Add(v{i}, v{i})" for i in range(20))
        model = testing.prepared(f"g (float[4] v0) => (float[4] v20) {{ {chain} }}")
        made, alive = [], []

        def count(_node, arguments, compute):
            alive.append(sum(reference() is not None for reference in made))
            results = compute(arguments)
            made.append(weakref.ref(results[0]))
            return results

        Interpreter(model)({"v0": np.ones(4, np.float32)}, count)
        self.assertEqual(max(alive), 1)
