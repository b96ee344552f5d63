"""Each kind of fault that FP16 converters are known for, through `fp16` and `check`."""

import json
from pathlib import Path

import numpy as np
import onnx
from absl.testing import parameterized
from onnx.reference import ReferenceEvaluator
from onnxconverter_common import float16

from enginesmith.tests.support import commands

TRAPS = Path(__file__).parents[1] / "data" / "traps"
NAMES = sorted(path.name for path in TRAPS.iterdir())


class TrapsTest(parameterized.TestCase):
    def setUp(self):
        self.half = Path(self.create_tempdir(), "half.onnx")

    @parameterized.parameters(NAMES)
    def test_the_result_is_right_on_a_sample_that_the_planner_never_saw(self, name):
        source, (*seen, unseen) = TRAPS / name / "model.onnx", sorted((TRAPS / name).glob("*.npz"))
        flags = ("--samples", *seen, "--budget", 0.002, "--json")
        report = json.loads(commands.succeeding("fp16", source, "-o", self.half, *flags).out)
        self.assertGreaterEqual(report["precision"]["fp16_share"], 0.99)
        commands.succeeding("check", source, self.half, "--samples", unseen, "--budget", 0.002)
        before, after = onnx.load(source), onnx.load(self.half)
        self.assertEqual(
            (after.graph.input, after.graph.output), (before.graph.input, before.graph.output)
        )
        types = {v.name: v.type.tensor_type.elem_type for v in after.graph.value_info}
        casts = [node for node in after.graph.node if node.op_type == "Cast"]
        ends = {(types.get(node.input[0]), node.attribute[0].i) for node in casts}
        self.assertNotIn((onnx.TensorProto.FLOAT16,) * 2, ends)  # ONNX Runtime 1.30 fails on one.
        # ONNX's own evaluator does every step in float16, sums too, so it gets a little more room.
        results = (
            ReferenceEvaluator(model).run(None, dict(np.load(unseen))) for model in (before, after)
        )
        for expected, found in zip(*results, strict=True):
            self.assertLess(np.linalg.norm(found - expected), 0.004 * np.linalg.norm(expected))

    @parameterized.parameters(
        ("rms_norm_overflow", "Pow node .*, by overflow"),
        ("product_overflow", "MatMul node .*, by overflow"),
        ("large_constant", "was clamped from 50,000 to 10,000"),
        ("pixel_coordinates", "GridSample node .*, by lost digits"),
        ("existing_cast", "ONNX Runtime cannot load"),
    )
    def test_check_fails_another_converters_file_and_says_where(self, name, cause):
        source = TRAPS / name / "model.onnx"
        onnx.save(
            float16.convert_float_to_float16(onnx.load(source), keep_io_types=True), self.half
        )
        outcome = commands.enginesmith("check", source, self.half, "--samples", TRAPS / name)
        self.assertEqual(outcome.status, 1)
        self.assertIn("FAILED", outcome.out)
        self.assertRegex(outcome.err, cause)
