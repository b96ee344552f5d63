"""SHARP's `small` reference, with seeded weights, through FP16 to an engine."""

import json
from unittest import mock

import onnx

from enginesmith.common.graph import files
from enginesmith.models.pipeline.engine_stage import EngineStage
from enginesmith.models.pipeline.onnx_stage import OnnxStage
from enginesmith.tests.support import commands
from enginesmith.tests.support.small_sharp import SmallSharpCase


class SharpFp16Test(SmallSharpCase):
    @classmethod
    def setUpClass(cls):
        super().setUpClass()
        with mock.patch.object(EngineStage, "make", side_effect=KeyboardInterrupt):
            cls.interrupted = commands.enginesmith(*cls.words, "-o", cls.graph)
        cls.between = [path.name for path in cls.graph.parent.glob("[!.]*")]
        with mock.patch.object(OnnxStage, "make", side_effect=AssertionError("run again")):
            cls.resumed = commands.succeeding(*cls.words, "-o", cls.graph, "--json")

    def test_a_rerun_takes_up_the_finished_stages_with_their_figures(self):
        self.assertEqual((self.interrupted.status, self.between), (130, []))
        self.assertEqual(self.resumed.err.count("Reusing the"), 2)
        self.assertEmpty(list(self.graph.parent.glob(".*")))
        report = json.loads(self.resumed.out)
        self.assertEqual(
            [(g["status"], len(g["figures"])) for g in report["gates"][:2]],
            [("passed", 20), ("passed", 21)],
        )
        self.assertGreaterEqual(report["precision"]["fp16_share"], 0.95)
        self.assertIn(
            "gaussians", {entry["module"] for entry in report["precision"]["plan"]["fp32"]}
        )
        self.assertGreater(report["engine"]["activation_bytes"], 0)

    def test_with_quantize_the_output_is_the_fp16_graph_in_one_file(self):
        flags = (
            "-q",
            "fp16",
            "--no-external-data",
            "--validate",
            "--until=fp16",
            "--tolerance-p99=0.45",
        )
        flags += ("--reuse-onnx", self.graph, "--plan", self.graph.with_suffix(".plan.json"))
        half = files.load_model(self.graph.with_stem(f"{self.graph.stem}_fp16"))
        with mock.patch.object(files, "LARGEST_SINGLE_FILE", files.weight_bytes(half)):
            self.assertIn("add -q fp16", self.refusal("--no-external-data"))
            outcome = commands.succeeding(*self.words, "-o", self.folder / "m.onnx", *flags)
        self.assertRegex(outcome.out, " rotation_p99 .* limit 0.45 degrees")
        self.assertEqual([path.name for path in self.folder.glob("*.onnx*")], ["m.onnx"])
        weights = onnx.load(self.folder / "m.onnx").graph.initializer
        self.assertIn(onnx.TensorProto.FLOAT16, {weight.data_type for weight in weights})
