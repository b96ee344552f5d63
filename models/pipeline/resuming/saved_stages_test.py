import dataclasses
import shutil
from pathlib import Path
from unittest import mock

import torch
from absl.testing import parameterized

from enginesmith.common.export.module_recipe import recipe_for
from enginesmith.common.export.recipe import Axis
from enginesmith.common.gates.gate import Finding, Gate
from enginesmith.common.gates.metrics import Metric, worst_output
from enginesmith.common.graph import files
from enginesmith.common.report.failure import GateError
from enginesmith.common.report.report import Report
from enginesmith.models.pipeline import onnx_stage, pipeline, preflight
from enginesmith.models.pipeline.driver import Pipeline
from enginesmith.models.pipeline.options import ExportOptions
from enginesmith.models.pipeline.precision_stage import PrecisionStage
from enginesmith.models.pipeline.stage import Stage
from enginesmith.runtime.verification.passes import here


class ResumeTest(parameterized.TestCase):
    def setUp(self):
        self.folder = Path(self.create_tempdir())
        self.enter_context(mock.patch.object(files, "LARGEST_SINGLE_FILE", 1000))
        torch.manual_seed(0)
        module, samples = torch.nn.Linear(32, 32), [torch.randn(2, 32)]
        self.recipe = recipe_for(module, samples, identity="a", exporter="torchscript")
        self.options = ExportOptions(self.folder / "m.onnx", until="fp16")
        with (
            mock.patch.object(PrecisionStage, "make", side_effect=KeyboardInterrupt),
            self.assertRaises(KeyboardInterrupt),
        ):
            pipeline.export_recipe(self.recipe, self.options)

    def exports_again(self, recipe=None, **options):
        with mock.patch.object(onnx_stage, "export_graph", wraps=onnx_stage.export_graph) as export:
            report = pipeline.export_recipe(
                recipe or self.recipe, dataclasses.replace(self.options, **options)
            )
        self.assertEqual([gate.status for gate in report.gates], ["passed", "passed"])
        self.assertIn("m.onnx.data", report.files)
        self.assertEmpty(list(self.folder.glob(".*")))
        return export.called

    def test_a_later_stages_limit_does_not_undo_an_earlier_stage(self):
        self.assertFalse(self.exports_again(limits={"fp16_error": 0.02}))

    def test_disposable_weights_are_freed_though_their_stage_is_not_run_again(self):
        self.assertFalse(self.exports_again(dataclasses.replace(self.recipe, disposable=True)))
        self.assertEqual(self.recipe.module.weight.numel(), 0)

    def test_a_finished_stage_needs_no_more_room_on_the_disk(self):
        room = mock.Mock(free=3000)  # The FP32 weights take 4,224 bytes, and the FP16 ones half.
        self.enter_context(mock.patch.object(preflight, "_LARGE", 0))
        self.enter_context(mock.patch.object(shutil, "disk_usage", return_value=room))
        self.assertFalse(self.exports_again())

    @parameterized.parameters({"opset": 17}, {"limits": {"onnx_error": 1e-5}})
    def test_other_options_do(self, **options):
        self.assertTrue(self.exports_again(**options))

    def test_other_weights_do(self):
        self.assertTrue(self.exports_again(dataclasses.replace(self.recipe, identity="b")))

    def test_another_range_does(self):
        axes = {"input": {0: Axis("batch", 1, 2, 4)}}
        self.assertTrue(self.exports_again(dataclasses.replace(self.recipe, dynamic_axes=axes)))

    def test_another_function_under_a_metrics_name_does(self):
        metrics = [Metric("onnx_error", 1e-4, lambda c: worst_output(c) / 2)]
        self.assertTrue(self.exports_again(dataclasses.replace(self.recipe, onnx_metrics=metrics)))

    def test_other_external_data_of_a_reused_graph_does(self):
        (graph,) = self.folder.rglob("m.onnx")
        given = Path(shutil.copytree(graph.parent, Path(self.create_tempdir("given"), "files")))
        options = dataclasses.replace(self.options, reuse={"onnx": given / "m.onnx"})
        with mock.patch.object(PrecisionStage, "make", side_effect=KeyboardInterrupt):
            self.assertRaises(KeyboardInterrupt, pipeline.export_recipe, self.recipe, options)
        (given / "m.onnx.data").write_bytes(bytes((given / "m.onnx.data").stat().st_size))
        with self.assertRaisesRegex(GateError, "onnx gate failed"):
            pipeline.export_recipe(self.recipe, options)

    def test_a_damaged_file_does(self):
        (weights,) = self.folder.rglob("*.data")
        weights.write_bytes(bytes(weights.stat().st_size))
        self.assertTrue(self.exports_again())


class Writing(Stage):
    compares = "nothing"

    def __init__(self, name, delivery, made):
        self.name, self._path, self._made = name, delivery.path(f".{name}"), made

    def make(self):
        self._made.append(self.name)
        self._path.write_text(self.name)

    def judge(self):
        self.passed_at = (self._path, here("cpu")) if self.name == "mock_gpu" else None
        return Finding(Gate(self.name, self.compares, "passed"))


class TwoStages(Pipeline):
    endings = ()

    def __init__(self, stem, is_interrupted):
        self.stem, self.report, self.made = stem, Report("export", "m"), []
        self.recipes = [recipe_for(torch.nn.Identity(), [torch.ones(1)], identity="a")]
        self._is_interrupted = is_interrupted

    def stages(self, delivery):
        yield from (Writing(name, delivery, self.made) for name in ("host", "mock_gpu"))
        if self._is_interrupted:
            raise KeyboardInterrupt


class PassTest(parameterized.TestCase):
    def test_a_stage_that_passed_on_a_device_is_run_again_and_its_pass_is_entered(self):
        stem = Path(self.create_tempdir(), "m")
        self.assertRaises(KeyboardInterrupt, TwoStages(stem, is_interrupted=True).run)
        report = (again := TwoStages(stem, is_interrupted=False)).run()
        self.assertEqual(again.made, ["mock_gpu"])
        self.assertEqual([each.file for each in report.passes], ["m.mock_gpu"])
        self.assertCountEqual(report.files, ["m.host", "m.mock_gpu"])
