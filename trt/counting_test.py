"""Against the real TensorRT-RTX builder, and against lists in full TensorRT's form."""

import json
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
from absl.testing import parameterized

from enginesmith.common.graph import testing
from enginesmith.common.graph.files import save_model
from enginesmith.common.planning.cost import KERNEL, Costs
from enginesmith.common.planning.sites import Sites
from enginesmith.common.planning.solver import total
from enginesmith.common.precision.convert import convert
from enginesmith.common.precision.formats import FP16, FP32
from enginesmith.common.precision.plan import Choice, Plan
from enginesmith.common.precision.propagation import Propagation
from enginesmith.common.runners.survey import Survey
from enginesmith.trt import layers
from enginesmith.trt.build import build_engine
from enginesmith.trt.counting import counted
from enginesmith.trt.options import EngineOptions

BLOCK = """g (float[1,8,512,64] x) => (float[1,8,512,64] y) {
    ["/norm/n"] n = LayerNormalization(x, gain)
    ["/attend/q"] q = MatMul(n, w)  ["/attend/t"] t = Transpose<perm=[0,1,3,2]>(n)
    ["/attend/scores"] s = MatMul(q, t)  ["/attend/soft"] p = Softmax(s)
    ["/attend/mix"] a = MatMul(p, n)
    ["/mlp/up"] u = MatMul(a, w)  ["/mlp/curve"] c = Tanh(u)  ["/mlp/down"] y = MatMul(c, w) }"""
CONVOLUTIONS = """g (float[1,64,96,96] x) => (float[1,64,48,48] y) {
    ["/a/conv"] a = Conv<pads=[1,1,1,1]>(x, k)
    ["/a/curve"] r = Sigmoid(a)  ["/a/gate"] g = Mul(a, r)
    ["/b/conv"] b = Conv<pads=[1,1,1,1]>(g, k)  ["/b/relu"] e = Relu(b)
    ["/c/conv"] c = Conv<pads=[1,1,1,1]>(e, k)  ["/c/sum"] s = Add(c, g)
    ["/c/pool"] y = MaxPool<kernel_shape=[2,2], strides=[2,2]>(s) }"""
WEIGHTS = {
    "gain": np.ones(64, np.float32),
    "w": testing.noise(0, 64, 64, scale=0.1),
    "k": testing.noise(1, 64, 64, 3, 3, scale=0.1),
}


class BuilderTest(parameterized.TestCase):
    def setUp(self):
        self.folder = Path(self.create_tempdir())

    def both(self, text, *kept):
        """For each list of nodes in FP32: the builder's count, and the planner's cost."""
        model = testing.prepared(text, **WEIGHTS)
        propagation, survey = Propagation(model, FP16), Survey(model)
        survey({"x": testing.noise(2, *model.graph.inputs[0].shape)})
        plans = [
            propagation.plan({n: "" for n in model.graph if n.name in some}, {}) for some in kept
        ]
        paths = [self.folder / f"{index}.onnx" for index in range(len(plans))]
        for plan, path in zip(plans, paths, strict=True):
            save_model(convert(model, plan), path)

        def built(path):
            return build_engine(path, path.with_suffix(".engine"), EngineOptions("rtx")).kernels

        sites = Sites(propagation, survey, {})
        terms = list(Costs(sites, survey).of_kernels())
        choices = (
            {s: plan.format_of(s[0]) if s else FP32 for s in sites.options} for plan in plans
        )
        with ThreadPoolExecutor(2) as pool:
            return list(pool.map(built, paths)), [total(terms, choice) for choice in choices]

    def assert_follows_the_builder(self, counts, costs):
        real = np.array([KERNEL * count.kernels + count.written_bytes for count in counts])
        ours = np.array(costs)
        # The planner goes by what a choice adds.
        np.testing.assert_allclose(ours - ours[0], real - real[0], rtol=0.25, atol=KERNEL)
        self.assertEqual(ours.argmax(), real.argmax())

    def test_an_attention_is_fused_unless_a_product_is_fp32_and_a_norms_type_is_free(self):
        counts, costs = self.both(
            BLOCK, [], ["/norm/n", "/mlp/curve"], ["/attend/scores", "/attend/soft", "/attend/mix"]
        )
        half, _, wide = counts
        self.assertEqual((half.fused_attentions, wide.unfused_attentions), (["attend"],) * 2)
        self.assertEqual({*half.formats.values()}, {"fp16"})
        self.assertEqual(wide.formats["/attend/scores"], "fp32")
        self.assertGreater(wide.written_bytes, half.written_bytes + 8 * 512 * 512 * 4)
        self.assertEqual(sum(part.kernels for part in half.modules), half.kernels)
        self.assertEqual(wide.modules[0].module, "attend")
        self.assertEqual(costs[1], costs[0])
        self.assert_follows_the_builder(counts, costs)

    def test_a_convolution_in_fp32_costs_what_the_builder_says(self):
        counts, costs = self.both(CONVOLUTIONS, [], ["/a/curve"], ["/b/conv"])
        self.assertEqual(list(counts[2].formats.values()), ["fp16", "fp32", "fp16"])
        self.assert_follows_the_builder(counts, costs)

    def test_fp32_weights_that_the_builder_rounds_are_named(self):
        """The planner writes no such product, as the test above shows."""
        model = testing.prepared(CONVOLUTIONS, **WEIGHTS)
        lone = Plan(FP16, {"/b/conv": Choice(FP32, "")}, {})
        save_model(convert(model, lone), graph := self.folder / "m.onnx")
        count = build_engine(graph, self.folder / "m.engine", EngineOptions("rtx")).kernels
        self.assertEndsWith(count.sentence(), "3 FP16; 1 not in the graph's FP32, first /b/conv")


def listed(*sides, kind="Channel major FP16 format where channel % 8 == 0"):
    tensors = [{"Dimensions": list(sides), "Format/Datatype": kind}]
    layer = {"LayerType": "CaskConvolution", "Inputs": tensors, "Outputs": tensors}
    named = [{"Name": name} | layer for name in ("/b/conv + /b/relu", "/b/conv [profile 1]")]
    return json.dumps({"Layers": [*named, layer | {"Name": "r", "LayerType": "NoOp"}]})


class InspectorTest(parameterized.TestCase):
    def count(self, text):
        return counted(layers.from_inspector(text), testing.prepared(CONVOLUTIONS, **WEIGHTS))

    def test_a_layer_has_its_module_its_bytes_and_its_format(self):
        found = self.count(listed(2, 8, kind="Thirty-two wide channel vectorized Int8 format"))
        self.assertEqual(
            (found.kernels, found.written_bytes, found.formats), (1, 16, {"/b/conv": "int8"})
        )
        self.assertEqual(
            (found.modules[0].module, self.count(listed(2, 8)).written_bytes), ("b", 32)
        )

    def test_what_cannot_be_read_is_missing_and_never_zero(self):
        for text in ("", '{"Layers": ["only", "names"]}', '{"Layers": []}'):
            self.assertIsNone(self.count(text))
        self.assertIsNone(counted(layers.from_log("Total Activation Memory: 0"), None))
        for text in (listed(-1, 8), listed(2, 8, kind="A format of the future")):
            self.assertIsNone(self.count(text).written_bytes)
            self.assertIn("unknown", list(self.count(text).table())[1])
