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
from enginesmith.common.graph.passes.opset import lower_opset
from enginesmith.common.graph.passes.remove_float64 import remove_float64
from enginesmith.common.graph.passes.simplify import simplify
from enginesmith.common.graph.passes.speed.align_channels import align_channels
from enginesmith.common.graph.passes.speed.fold_conv_scale import fold_conv_scale
from enginesmith.common.graph.passes.speed.idle_gathers import reshape_idle_gathers
from enginesmith.common.graph.passes.speed.join_score_scales import join_score_scales
from enginesmith.common.graph.passes.speed.merge_sibling_convs import merge_sibling_convs
from enginesmith.common.graph.passes.speed.pack_projections import pack_projections
from enginesmith.common.graph.passes.speed.share_tied_weights import share_tied_weights
from enginesmith.common.graph.passes.speed.split_joined_conv import split_joined_conv
from enginesmith.common.graph.passes.speed.subpixel_deconv import subpixel_deconv

X = testing.noise(0, 1, 3, 3, 3)
WEIGHTS = {
    "w": testing.noise(1, 3, 3, 1, 1),
    "v": testing.noise(2, 3, 3, 1, 1),
    "cube": testing.noise(6, 3, 3, 4, 4, 4),
    "b": testing.noise(3, 3),
    "square": testing.noise(7, 3, 3),
    "two": testing.noise(8, 3, 6, 3, 3),
    "narrowing": testing.noise(9, 2, 6, 3, 3),
    "three": testing.noise(10, 3, 9, 1, 1),
    "widening": testing.noise(11, 26, 3, 1, 1),
    "doubling": testing.noise(12, 3, 26, 2, 2),
    "wide_bias": testing.noise(13, 26),
    "from_26": testing.noise(14, 2, 26, 1, 1),
    "from_29": testing.noise(15, 2, 29, 1, 1),
    **{f"to_{name}": testing.noise(20 + n, 3, 4 + 2 * (n == 0)) for n, name in enumerate("qkv")},
    **{f"{name}_bias": testing.noise(30 + n, 4 + 2 * (n == 0)) for n, name in enumerate("qkv")},
    "per_channel": testing.noise(4, 3, 1, 1),
    "per_column": testing.noise(5, 3),
}


class PassCase(parameterized.TestCase):
    def rewritten(self, rewrite, body, constants="", rank=4, opset=18):
        """The operators left, once the result is known to be valid and to compute the same."""
        text = (
            f"g (float[1,3,3,3] x) => (float[{','.join('?' * rank)}] y) <{constants}> {{ {body} }}"
        )
        text = text.replace("<>", "")
        (expected,) = ReferenceEvaluator(testing.proto(text, opset, **WEIGHTS)).run(None, {"x": X})
        model = testing.prepared(text, opset, **WEIGHTS)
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

    @parameterized.parameters("w", "w, b")
    def test_a_whole_batch_norm_goes_into_the_weights_and_the_bias(self, weights):
        body = f"""c = Conv(x, {weights})  m = Mul(c, per_channel)  a = Add(m, per_channel)
            y = Relu(a)"""
        self.assertEqual(self.rewritten(fold_conv_scale, body), ["Conv", "Relu"])

    @parameterized.parameters(
        "c = Conv(x, w, b)  m = Mul(c, per_column)  y = Relu(m)",
        "c = Conv(x, w, b)  m = Mul(c, per_channel)  y = Add(m, c)",
    )
    def test_other_factors_and_shared_results_stay(self, body):
        self.assertIn("Mul", self.rewritten(fold_conv_scale, body))


class SplitJoinedConvTest(PassCase):
    def split(self, body, smallest=0):
        with mock.patch(f"{split_joined_conv.function.__module__}.LARGE_JOIN", smallest):
            return self.rewritten(split_joined_conv, body)

    def test_the_part_that_every_step_joins_in_is_convolved_once(self):
        step = "j{1} = Concat<axis=1>(h{0}, x)  h{1} = Conv<pads=[1,1,1,1]>(j{1}, two, b)"
        body = f"h0 = Neg(x) {' '.join(step.format(i, i + 1) for i in range(3))} y = Neg(h3)"
        left = self.split(body)
        self.assertEqual((left.count("Conv"), left.count("Concat")), (4, 0))
        self.assertLen(self.result.graph.initializer, 3)

    def test_the_parts_around_a_shared_one_stay_joined(self):
        body = """n = Neg(x)  i = Concat<axis=1>(n, x, n)  p = Conv(i, three)
            j = Concat<axis=1>(p, x, p)  q = Conv(j, three)  y = Neg(q)"""
        self.assertEqual(self.split(body).count("Conv"), 3)

    @parameterized.parameters(("narrowing", 0, False), ("two", 0, True), ("narrowing", 99, True))
    def test_a_single_join_goes_only_if_less_is_then_written(self, weight, smallest, stays):
        body = f"j = Concat<axis=1>(x, x)  c = Conv<pads=[1,1,1,1]>(j, {weight})  y = Neg(c)"
        self.assertEqual("Concat" in self.split(body, smallest), stays)

    def test_parts_that_can_be_written_straight_into_the_join_stay_joined(self):
        body = (
            "p = Neg(x)  q = Abs(x)  j = Concat<axis=1>(p, q)  c = Conv(j, narrowing)  y = Neg(c)"
        )
        self.assertIn("Concat", self.split(body))


class AlignChannelsTest(PassCase):
    MADE = "m = Conv(x, widening, wide_bias)  r = LeakyRelu(m)"
    DOUBLED = "m = ConvTranspose<strides=[2,2]>(x, doubling, wide_bias)  r = Relu(m)"

    @parameterized.parameters(
        (f"{MADE}  j = Concat<axis=1>(x, r)  y = Conv(j, from_29)", 32, False),
        (f"{MADE}  j = Concat<axis=1>(r, x)  y = Conv(j, from_29)", 32, True),
        (f"{MADE}  s = Sigmoid(r)  j = Concat<axis=1>(x, s)  y = Conv(j, from_29)", 32, True),
        (f"{DOUBLED}  y = Conv(r, from_26)", 32, False),
        (f"{MADE}  y = Conv(r, from_26)", 26, False),
        (f"{DOUBLED}  c = Conv(r, from_26)  y = Concat<axis=1>(c, r)", 26, False),
    )
    def test_only_what_would_be_copied_is_padded(self, body, width, has_pad):
        self.assertEqual("Pad" in self.rewritten(align_channels, body), has_pad)
        (reader,) = (weight for weight in self.result.graph.initializer if weight.dims[0] == 2)
        self.assertEqual(reader.dims[1], width)


class PackProjectionsTest(PassCase):
    @parameterized.parameters(("3,3,-1,2", "qkv", 1), ("1,9,-1,2", "qkv", 3), ("3,3,-1,2", "qk", 2))
    def test_three_layers_that_are_cut_into_heads_become_one(self, shape, parts, products):
        body = "t = Reshape(x, rows) " + " ".join(
            f"""{n}0 = MatMul(t, to_{n})  {n}1 = Add({n}_bias, {n}0)  {n}2 = Reshape({n}1, heads)
            {n}3 = Transpose<perm=[0,2,1,3]>({n}2)"""
            for n in parts
        )
        body += f" y = Concat<axis=1>({', '.join(n + '3' for n in parts)})"
        constants = f"int64[3] rows = {{3,3,3}}, int64[4] heads = {{{shape}}}"
        self.assertEqual(
            self.rewritten(pack_projections, body, constants).count("MatMul"), products
        )


class JoinScoreScalesTest(PassCase):
    @parameterized.parameters(("root", 1), ("other", 2))
    def test_one_root_on_both_sides_moves_to_the_queries(self, second, left):
        body = f"t = Transpose(x)  q = Mul(x, root)  k = Mul(t, {second})  y = MatMul(q, k)"
        body = body.replace("Transpose(", "Transpose<perm=[0,1,3,2]>(")
        constants = "float root = {0.35}, float other = {0.5}"
        self.assertEqual(self.rewritten(join_score_scales, body, constants).count("Mul"), left)


class SimplifyTest(PassCase):
    def test_a_table_that_is_larger_than_its_sources_is_not_stored(self):
        body = """r = Range(zero, many, one)  c = Unsqueeze(r, last)  t = Add(r, c)
            m = ReduceMean(t)  y = Mul(x, m)"""
        numbers = "float zero = {0}, float many = {500}, float one = {1}, int64[1] last = {1}"
        self.rewritten(simplify, body, numbers)
        self.assertLess(self.result.ByteSize(), 10_000)


class MergeSiblingConvsTest(PassCase):
    def test_two_gates_become_one_convolution(self):
        body = "p = Conv(x, w, b)  z = Sigmoid(p)  q = Conv(x, v, b)  r = Sigmoid(q)  y = Sub(z, r)"
        self.assertEqual(
            self.rewritten(merge_sibling_convs, body), ["Conv", "Sigmoid", "Split", "Sub"]
        )

    def test_different_activations_stay_apart(self):
        body = "p = Conv(x, w)  z = Sigmoid(p)  q = Conv(x, v)  r = Tanh(q)  y = Sub(z, r)"
        self.assertEqual(self.rewritten(merge_sibling_convs, body).count("Conv"), 2)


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


class ShareTiedWeightsTest(PassCase):
    @parameterized.parameters(("t", True), ("turned", True), ("other", False), ("square", False))
    def test_only_the_tables_own_transpose_is_dropped(self, weight, is_tied):
        body = f"""rows = Gather(square, i)  t = Transpose(square)  a = Add(x, rows)
            y = MatMul(a, {weight})"""
        with mock.patch.dict(WEIGHTS, turned=WEIGHTS["square"].T, other=testing.noise(11, 3, 3)):
            left = self.rewritten(share_tied_weights, body, "int64[3] i = {2,0,1}")
        self.assertEqual(("Gemm" in left, "MatMul" in left), (is_tied, not is_tied))
        self.assertNotIn("Transpose", left)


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
