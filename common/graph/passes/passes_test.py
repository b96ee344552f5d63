from unittest import mock

import numpy as np
import onnx
import onnx_ir as ir
import onnxruntime
from absl.testing import parameterized
from onnx.reference import ReferenceEvaluator
from onnx_ir.passes import common

from enginesmith.common.base.errors import StageError
from enginesmith.common.graph import testing
from enginesmith.common.graph.passes.fold_conv_input import fold_conv_input
from enginesmith.common.graph.passes.fold_conv_scale import fold_conv_scale
from enginesmith.common.graph.passes.fold_gather_reshape import fold_gather_reshape
from enginesmith.common.graph.passes.idle_gathers import reshape_idle_gathers
from enginesmith.common.graph.passes.merge_sibling_convs import merge_sibling_convs
from enginesmith.common.graph.passes.opset import lower_opset
from enginesmith.common.graph.passes.remove_float64 import remove_float64
from enginesmith.common.graph.passes.subpixel_deconv import subpixel_deconv

X = testing.noise(0, 1, 3, 3, 3)
WEIGHTS = {
    "w": testing.noise(1, 3, 3, 1, 1),
    "v": testing.noise(2, 3, 3, 1, 1),
    "cube": testing.noise(6, 3, 3, 4, 4, 4),
    "b": testing.noise(3, 3),
    "per_channel": testing.noise(4, 3, 1, 1),
    "per_column": testing.noise(5, 3),
}


class PassCase(parameterized.TestCase):
    def rewritten(self, rewrite, body, constants="", rank=4):
        """The operators left, once the result is known to be valid and to compute the same."""
        text = (
            f"g (float[1,3,3,3] x) => (float[{','.join('?' * rank)}] y) <{constants}> {{ {body} }}"
        )
        text = text.replace("<>", "")
        (expected,) = ReferenceEvaluator(testing.proto(text, **WEIGHTS)).run(None, {"x": X})
        model = testing.prepared(text, **WEIGHTS)
        rewrite(model)
        common.RemoveUnusedNodesPass()(model)
        self.result = ir.to_proto(model)
        onnx.checker.check_model(self.result, full_check=True)
        session = onnxruntime.InferenceSession(
            self.result.SerializeToString(), providers=["CPUExecutionProvider"]
        )
        (found,) = session.run(["y"], {"x": X})
        np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-5)
        return testing.operators(model)


class FoldConvScaleTest(PassCase):
    def test_a_factor_per_channel_goes_into_the_weights(self):
        body = "c = Conv(x, w, b)  m = Mul(per_channel, c)  y = Relu(m)"
        self.assertEqual(self.rewritten(fold_conv_scale, body), ["Conv", "Relu"])

    @parameterized.parameters(
        "c = Conv(x, w, b)  m = Mul(c, per_column)  y = Relu(m)",
        "c = Conv(x, w, b)  m = Mul(c, per_channel)  y = Add(m, c)",
    )
    def test_other_factors_and_shared_results_stay(self, body):
        self.assertIn("Mul", self.rewritten(fold_conv_scale, body))


class FoldConvInputTest(PassCase):
    CONSTANTS = "float half = {0.5}, int64[3] turn = {2,0,1}, int64[3] twice = {2,0,0}"

    @parameterized.parameters(
        ("g = Gather<axis=1>(x, turn)  y = Conv(g, w, b)", ["Conv"]),
        ("g = Gather<axis=2>(x, turn)  y = Conv(g, w, b)", ["Gather", "Conv"]),
        ("g = Gather<axis=1>(x, twice)  y = Conv(g, w, b)", ["Gather", "Conv"]),
        ("g = Mul(x, half)  y = Conv(g, w, b)", ["Conv"]),
        ("h = Mul(half, x)  g = Mul(x, h)  y = Conv(g, w, b)", ["Mul", "Conv"]),
        ("g = Mul(x, half)  c = Conv(g, w, b)  y = Add(c, g)", ["Mul", "Conv", "Add"]),
    )
    def test_only_a_channel_order_or_a_factor_that_nothing_else_reads_is_folded(self, body, left):
        self.assertEqual(self.rewritten(fold_conv_input, body, self.CONSTANTS), left)


class MergeSiblingConvsTest(PassCase):
    def test_two_gates_become_one_convolution(self):
        body = "p = Conv(x, w, b)  z = Sigmoid(p)  q = Conv(x, v, b)  r = Sigmoid(q)  y = Sub(z, r)"
        self.assertEqual(
            self.rewritten(merge_sibling_convs, body), ["Conv", "Sigmoid", "Split", "Sub"]
        )

    def test_different_activations_stay_apart(self):
        body = "p = Conv(x, w)  z = Sigmoid(p)  q = Conv(x, v)  r = Tanh(q)  y = Sub(z, r)"
        self.assertEqual(self.rewritten(merge_sibling_convs, body).count("Conv"), 2)


class FoldGatherReshapeTest(PassCase):
    BODY = "g = Gather<axis=2>(x, i)  r = Reshape(g, s)  y = Neg(r)"

    def test_a_split_of_the_gathered_axis_moves_into_the_indices(self):
        constants = "int64[4] i = {2,0,1,1}, int64[5] s = {1,3,2,2,3}"
        self.assertEqual(
            self.rewritten(fold_gather_reshape, self.BODY, constants, 5), ["Gather", "Neg"]
        )

    def test_another_reshape_stays(self):
        constants = "int64[4] i = {2,0,1,1}, int64[5] s = {1,2,2,3,3}"
        self.assertIn("Reshape", self.rewritten(fold_gather_reshape, self.BODY, constants, 5))


class IdleGathersTest(PassCase):
    @parameterized.parameters(("0,1,2", "Reshape"), ("0,2,1", "Gather"))
    def test_only_a_gather_of_everything_in_order_is_a_reshape(self, indices, expected):
        body, constants = "g = Gather<axis=1>(x, i)  y = Neg(g)", f"int64[1,3] i = {{{indices}}}"
        self.assertEqual(
            self.rewritten(reshape_idle_gathers, body, constants, 5), [expected, "Neg"]
        )


class SubpixelDeconvTest(PassCase):
    @parameterized.parameters((1, 0, False), (0, 0, True), (1, 10**6, True))
    def test_only_a_large_doubling_becomes_a_convolution(self, pad, smallest, stays):
        body = f"""r = Reshape(x, s)
            t = ConvTranspose<strides=[2,2,2], pads={[pad] * 6}>(r, cube, b)  y = Neg(t)"""
        with mock.patch(f"{subpixel_deconv.function.__module__}.SMALLEST_RESULT", smallest):
            left = self.rewritten(subpixel_deconv, body, "int64[5] s = {1,3,3,1,3}", 5)
        self.assertEqual("ConvTranspose" in left, stays)


class RemoveFloat64Test(PassCase):
    def test_no_float64_is_left(self):
        body = """d = Cast<to=11>(x)  k = Constant<value = double {0.5}>()  m = Mul(d, k)
            c = Cos(m)  y = Cast<to=1>(c)"""
        self.rewritten(remove_float64, body)
        self.assertNotIn("double", onnx.printer.to_text(self.result))


class LowerOpsetTest(PassCase):
    @parameterized.product(
        (
            {"body": "y = ReduceMean(x, i)", "constants": "int64[2] i = {1,3}"},
            {"body": "y = ReduceMax<noop_with_empty_axes=0>(x)", "constants": ""},
            {"body": "y, rest = Split<axis=1, num_outputs=2>(x)", "constants": ""},
            {"body": "y = Pad(x, p)", "constants": "int64[8] p = {0,0,1,0,0,0,0,2}"},
            {
                "body": 'y = Resize<mode="linear", antialias=0>(x, , s)',
                "constants": "float[4] s = {1,1,2,2}",
            },
            {"body": "y = LayerNormalization<epsilon=0.01>(x, b, per_column)", "constants": ""},
        ),
        opset=(13, 17),
    )
    def test_the_opset_written_is_the_one_asked_for(self, body, constants, opset):
        self.rewritten(lambda model: lower_opset(model, opset), body, constants)
        self.assertEqual({o.domain: o.version for o in self.result.opset_import}[""], opset)

    @parameterized.parameters(
        ("[m] y = Mish(x)", "Mish node 'm'.*operator is newer"),
        ('y = Resize<mode="linear", antialias=1>(x, , b)', "'antialias' is newer"),
    )
    def test_a_node_with_no_older_form_is_named(self, body, message):
        model = testing.prepared(f"g (float[1,3,3] x) => (float[?,?,?] y) {{ {body} }}", **WEIGHTS)
        with self.assertRaisesRegex(StageError, message):
            lower_opset(model, 17)
