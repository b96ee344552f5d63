"""The Python API and `export torch`, and through them the pipeline's rules."""

import json
import sys
from pathlib import Path
from unittest import mock

import numpy as np
import onnx
import torch
from absl.testing import absltest
from torch import nn

import enginesmith
from enginesmith.common.runners.onnx_runtime import OnnxRuntime
from enginesmith.tests.support import commands

EXAMPLE = Path(__file__).parents[1] / "example" / "edges.py"
SAMPLES = list(torch.linspace(-1, 1, 4 * 2 * 8).reshape(4, 2, 8))


def small():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(8, 8), nn.Dropout(0.5), nn.Linear(8, 3))


class Branching(nn.Module):
    def forward(self, x):
        return x + 1 if x.sum() > 0 else x - 1


class Counting(nn.Module):
    calls = 0

    def forward(self, x):
        Counting.calls += 1
        return x * Counting.calls


class OwnModelTest(absltest.TestCase):
    def setUp(self):
        self.folder = Path(self.create_tempdir())
        self.output = self.folder / "out" / "m.onnx"
        self.report = self.output.with_suffix(".report.json")
        self.enter_context(mock.patch.object(sys, "path", list(sys.path)))

    def written(self):
        return sorted(path.name for path in self.output.parent.iterdir())

    def test_a_module_and_samples_give_verified_files(self):
        module = small()
        report = enginesmith.export(module, SAMPLES, self.output)
        self.assertEqual([gate.status for gate in report.gates[:2]], ["passed", "passed"])
        self.assertEqual(
            self.written(),
            [
                *("m.engine", "m.onnx", "m.plan.json", "m.report.html", "m.report.json"),
                *("m.samples.zip", "m.vectors.zip", "m_fp16.onnx"),
            ],
        )
        self.assertTrue(module.training)
        found = OnnxRuntime(self.output)({"input": SAMPLES[0].numpy()})["output"]
        np.testing.assert_allclose(found, module.eval()(SAMPLES[0]).detach(), atol=1e-6)
        self.assertNotIn(b".py", self.output.read_bytes())

        enginesmith.export(module, SAMPLES, self.output, precision="fp32")
        self.assertEqual(
            self.written(),
            [
                "m.engine",
                "m.onnx",
                "m.report.html",
                "m.report.json",
                "m.samples.zip",
                "m.vectors.zip",
            ],
        )

    def test_the_example_overflows_without_the_planner_and_passes_with_it(self):
        words = ("export", "torch", f"{EXAMPLE}:recipe", "-o", self.output)
        with mock.patch("enginesmith.trt.machine.gpus", list):
            self.assert_says_how_to_run_the_engine(commands.succeeding(*words, "--opset", 17).out)
        report = json.loads(self.report.read_text())
        self.assertEqual(report["precision"]["fp16_share"], 1)
        self.assertEqual(
            report["engine"]["profiles"], [{"image": [[n, 1, 256, 256] for n in (1, 2, 8)]}]
        )
        self.assertEqual(onnx.load(self.output).opset_import[0].version, 17)
        failed = commands.enginesmith(
            *words, "--strategy", "blocklist", "--reuse-onnx", self.output
        )
        self.assertEqual(failed.status, 1)
        self.assertIn("overflow", failed.err)

    def assert_says_how_to_run_the_engine(self, said):
        self.assertEndsWith(said, f"  enginesmith build {self.report}\n")
        self.assertIn("Your samples are in m.samples.zip", said)
        page = self.report.with_suffix(".html").read_text()
        self.assertIn("<h1>GRAPHS PASSED, ENGINE NOT RUN", page)

    def test_a_graph_that_differs_from_its_module_gets_no_name(self):
        with self.assertRaisesRegex(enginesmith.GateError, "does not compute what") as raised:
            enginesmith.export(Counting(), SAMPLES, self.output)
        self.assertFalse(raised.exception.report.passed)
        self.assertEqual(self.written(), ["m.failed.html", "m.failed.json"])

    def test_a_failed_export_names_the_module_and_the_line(self):
        line = Branching.forward.__code__.co_firstlineno + 1
        with self.assertRaisesRegex(
            enginesmith.StageError, rf"in Branching \(1\), at .*own_model_test.py:{line}"
        ):
            enginesmith.export(nn.Sequential(nn.ReLU(), Branching()), SAMPLES, self.output)

    def test_a_user_may_have_packages_named_models_and_common(self):
        self.enter_context(mock.patch.dict(sys.modules))
        for name, text in (
            ("common/__init__.py", "WIDTH = 4"),
            ("models/__init__.py", "import common, torch\nnet = torch.nn.Linear(common.WIDTH, 2)"),
            (
                "mine.py",
                "import models, torch\ndef make():\n    return models.net, [torch.ones(1, 4)]\n"
                "def broken():\n    1 / 0",
            ),
        ):
            (self.folder / name).parent.mkdir(exist_ok=True)
            (self.folder / name).write_text(text)
        mine = self.folder / "mine.py"
        self.assertRegex(
            commands.refusal("export", "torch", f"{mine}:broken"), "mine.py:5: ZeroDivisionError"
        )
        self.assertIn(
            "it defines make, broken", commands.refusal("export", "torch", f"{mine}:other")
        )
        skipped = commands.succeeding(
            "export", "torch", f"{mine}:make", "-o", self.output, "--skip-check"
        )
        self.assertEqual((skipped.out.count("NOT RUN"), skipped.out.count("PASSED")), (3, 0))

    def test_requiring_a_gpu_fails_without_one(self):
        options = enginesmith.ExportOptions(
            self.output, engine=enginesmith.EngineOptions(require_gpu=True)
        )
        with (
            mock.patch("enginesmith.trt.machine.gpus", list),
            self.assertRaisesRegex(enginesmith.GateError, "needs a GPU"),
        ):
            enginesmith.export_recipe(
                enginesmith.recipe_for(small(), SAMPLES, exporter="torchscript"), options
            )

    def test_samples_that_cannot_be_used_are_explained(self):
        for samples, cause in (
            ([], "no samples"),
            ([SAMPLES[0], torch.ones(3)], "has shape"),
            ([torch.ones(1, 5)], "fails on its own sample"),
        ):
            with self.assertRaisesRegex(enginesmith.InputError, cause):
                enginesmith.export(small(), samples, self.output)
