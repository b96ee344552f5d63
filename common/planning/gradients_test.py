from unittest import mock

import numpy as np
from absl.testing import parameterized

from enginesmith.common.base.arrays import Sample
from enginesmith.common.gates.gate import Case
from enginesmith.common.graph import testing
from enginesmith.common.planning import gradients
from enginesmith.common.planning.backward import backward
from enginesmith.common.runners.interpreter import Interpreter

X = testing.noise(0, 2, 4, 7, 6)
WEIGHTS = {
    "k": testing.noise(1, 4, 4, 3, 3),
    "halves": testing.noise(2, 4, 2, 3, 2),
    "wider": testing.noise(6, 6, 2, 2, 3),
    "m": testing.noise(3, 6, 6),
    "six": testing.noise(4, 6),
    "four": np.abs(testing.noise(5, 4)),
    "one": np.array([1]),
    "two": np.array([2, -1]),
    "places": np.array([[0, 2], [2, 1]]),
    "pads": np.array([0, 0, 1, 2, 0, 0, 2, 0]),
    "mask": X > 0.3,
}
EXACT = (
    "Conv<strides=[2,2], pads=[1,0,1,2]>(x, k)",
    'Conv<auto_pad="SAME_LOWER", group=2>(x, halves)',
    "Conv<dilations=[2,1]>(x, k, four)",
    "Conv<group=2, pads=[3,0,1,4], dilations=[1,2]>(x, wider)",
    "AveragePool<kernel_shape=[3,2], pads=[1,0,1,1], count_include_pad=1>(x)",
    "ConvTranspose<strides=[2,2], pads=[1,1,1,1], output_padding=[1,0]>(x, k)",
    "AveragePool<kernel_shape=[2,2], strides=[2,2]>(x)",
    "MaxPool<kernel_shape=[3,3], strides=[2,2]>(x)",
    *("GlobalAveragePool(x)", "ReduceMean<keepdims=0>(x, two)", "ReduceSum(x)"),
    *("ReduceMax(x, one)", "ReduceL2(x, one)", "Softmax<axis=1>(x)", "LogSoftmax(x)"),
    *("MatMul(x, m)", 'Einsum<equation="abcd,de->aebc">(x, m)', "Transpose<perm=[2,0,3,1]>(x)"),
    *("LayerNormalization(x, six)", "InstanceNormalization(x, four, four)"),
    "GroupNormalization<num_groups=2>(x, four, four)",
    "BatchNormalization(x, four, four, four, four)",
    *("Gather<axis=2>(x, places)", 'Pad<mode="reflect">(x, pads)', "DepthToSpace<blocksize=2>(x)"),
    *("Concat<axis=1>(x, x)", "Where(mask, x, six)", "Flatten(x)"),
    *("Sub(six, x)", "Mul(x, x)", "Div(x, six)", "Tanh(x)", "Gelu(x)", "Exp(x)"),
)


def both(node, x=X):
    """How a small change of x moves y along a random vector: by the gradient, and by two runs."""
    used = {name: array for name, array in WEIGHTS.items() if name in node.partition("(")[2]}
    text = f"g (float[{','.join(map(str, x.shape))}] x) => (y) {{ y = {node} }}"
    run, steps = Interpreter(model := testing.prepared(text, 21, **used)), []

    def note(node, arguments, compute):
        steps.append(gradients.Step(node, arguments, compute(arguments), compute, {"": 21}))
        return steps[-1].results

    vector = np.asarray(testing.noise(7, *run({"x": x}, note)["y"].shape))
    places = [i for i, value in enumerate(steps[0].node.inputs) if value in model.graph.inputs]
    gradient = sum(gradients.pulled_back(steps[0], i, {0: vector}) for i in places)
    changes = [x * testing.noise(seed, *x.shape, scale=3e-4) for seed in range(10, 40)]
    moved = [(run({"x": x + d})["y"] - run({"x": x - d})["y"]) / 2 for d in changes]
    return [(gradient * d).sum() for d in changes], [(vector * d).sum() for d in moved]


class GradientTest(parameterized.TestCase):
    @parameterized.parameters(*EXACT)
    def test_a_rule_equals_the_difference_quotient(self, node):
        with mock.patch.object(gradients, "_measured", side_effect=AssertionError("no rule")):
            predicted, measured = both(node)
        np.testing.assert_allclose(predicted, measured, atol=0.03 * np.std(measured))

    @parameterized.parameters("Gemm<transB=1, alpha=0.5>(x, m)", "Gemm<transA=1>(m, x)")
    def test_either_operand_of_a_gemm(self, node):
        predicted, measured = both(node, testing.noise(9, 6, 6))
        np.testing.assert_allclose(predicted, measured, atol=0.03 * np.std(measured))

    @parameterized.parameters("LRN<size=3>(x)", "LpPool<kernel_shape=[2,2]>(x)", "Sinh(x)")
    def test_an_operator_with_no_rule_passes_on_about_as_much_noise_as_it_does(self, node):
        predicted, measured = both(node, testing.noise(9, 2, 64, 7, 6))
        self.assertBetween(np.std(predicted) / np.std(measured), 0.5, 2.5)

    @parameterized.parameters('Resize<mode="linear">(a, , x)', "Dropout(a, x)")
    def test_a_setting_that_bears_no_noise_gets_no_gradient(self, node):
        x = np.array([1, 1, 2, 2] if "Resize" in node else 0.5, np.float32)
        text = f"g (float{list(x.shape) or ''} x) => (y) {{ y = {node} }}"
        run = Interpreter(testing.prepared(text, 21, a=X))
        ((*_, before),) = backward(run, Case(Sample("", {"x": x}), run({"x": x})), 0)
        np.testing.assert_array_equal(*before.values(), np.zeros_like(x), strict=True)
