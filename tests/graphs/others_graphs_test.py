"""Graphs as Paddle's exporter and ONNX Runtime's quantiser write them."""

import json

from absl.testing import parameterized
from onnxruntime import quantization

from enginesmith.common.graph import testing
from enginesmith.tests.support import commands
from enginesmith.tests.support.graph_commands import GraphCase, graph

AXES = "--axis", "x[0]=1:1:3", "--axis", "x[1]=2:5:9"


class OthersGraphsTest(GraphCase):
    @parameterized.parameters({"dim_param": "?"}, {"dim_value": -1})
    def test_axes_with_no_name_of_their_own_are_separate_in_every_command(self, **side):
        model = graph("g (float[A,B,8] x) => (float[A,B,8] y) { y = MatMul(x, w) }")
        for value in (*model.graph.input, *model.graph.output):
            for dim in value.type.tensor_type.shape.dim[:2]:
                dim.CopyFrom(type(dim)(**side))
        self.use_samples({"x": testing.noise(seed, 1, 5, 8)} for seed in range(1, 9))
        self.assert_outcome(self.convert(model, *AXES), 0)
        self.assert_outcome(self.check(model, model, *AXES), 0, r"x\[1\] .*from 2 to 9")
        source, engine = testing.saved(self.folder, model), self.folder / "m.engine"
        narrow = "--samples", self.samples, "-o", self.folder / "q.onnx"
        commands.succeeding("quantize", source, *narrow, *AXES, "--min-share", 0)
        for words in ((source, *AXES), (self.half,)):
            built = json.loads(commands.succeeding("build", *words, "-o", engine, "--json").out)
            self.assertEqual(
                built["engine"]["profiles"], [{"x": [[1, 2, 8], [1, 5, 8], [3, 9, 8]]}]
            )

    @parameterized.parameters(
        (None, "dynamic quantisation"),
        (quantization.QuantFormat.QDQ, "needs symmetric scales"),
        (quantization.QuantFormat.QOperator, "QOperator form"),
    )
    def test_a_file_from_onnx_runtimes_quantiser_is_named_for_what_it_is(self, form, kind):
        source, theirs = testing.saved(self.folder, graph()), self.folder / "theirs.onnx"
        if form is None:
            quantization.quantize_dynamic(source, theirs)
        else:
            quantization.quantize_static(source, theirs, Reader(), form)
        said = f"{kind}.*FP32 graph .* `enginesmith quantize`"
        built = commands.enginesmith(
            "build", theirs, "-o", self.folder / "m.engine", "--axis=N=1:1:2"
        )
        self.assert_outcome(built, 1, said)
        words = "fp16", theirs, "--samples", self.samples, "-o", self.folder / "half.onnx"
        self.assert_outcome(commands.enginesmith(*words), 2, f"already 8-bit.*{said}")


class Reader:
    def __init__(self):
        self._left = [{"x": testing.noise(1, 2, 8) + 1}]

    def get_next(self):
        return self._left.pop() if self._left else None
