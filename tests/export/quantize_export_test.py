"""`export --precision`, from Python and for the model families."""

from pathlib import Path

import numpy as np
import torch
from absl.testing import parameterized
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import enginesmith
from enginesmith.common.graph.files import content_digest, load_model
from enginesmith.tests.support import commands, tiny_models


def classifier():
    """With a loader whose last batch is short, and whose labels are the module's own answers."""
    torch.manual_seed(0)
    layers = nn.Conv2d(16, 16, 3), nn.ReLU(), nn.Flatten(), nn.Linear(16 * 36, 16)
    module, images = nn.Sequential(*layers), torch.randn(30, 16, 8, 8)
    return module, DataLoader(TensorDataset(images, module(images).argmax(1)), batch_size=4)


class ExportTest(parameterized.TestCase):
    def setUp(self):
        self.folder = Path(self.create_tempdir())
        self.output = self.folder / "m.onnx"

    @parameterized.parameters("int8", "fp8", "bf16")
    def test_the_engine_is_built_from_the_graph_of_that_precision(self, name):
        module, loader = classifier()
        metrics = [enginesmith.accuracy_drop(20)]
        report = enginesmith.export(
            module, loader, self.output, precision=name, budget=0.1, metrics=metrics
        )
        self.assertEqual([(g.name, g.status) for g in report.gates][1], (name, "passed"))
        self.assertIn("accuracy_drop", [figure.metric for figure in report.gates[1].figures])
        self.assertEqual(report.precision.share, 1)
        graph = f"m_{name}.onnx"
        self.assertEqual(report.engine.graph, content_digest(load_model(self.folder / graph)))
        commands.succeeding("verify", self.folder / "m.report.json")

        x = next(iter(loader))[0]
        found = enginesmith.load(self.folder / graph, "cpu")(input=x)["output"]
        exact = module(x).detach().numpy()
        self.assertLess(np.linalg.norm(found - exact), 0.1 * np.linalg.norm(exact))

    def test_a_budget_that_cannot_be_met_leaves_no_file_to_deploy(self):
        with self.assertRaisesRegex(enginesmith.GateError, "can be met"):
            enginesmith.export(*classifier(), self.output, precision="int8", budget=1e-3)
        self.assertCountEqual(self.folder.iterdir(), self.folder.glob("m.failed.*"))

    def test_a_run_in_another_precision_removes_the_graph_that_it_makes_stale(self):
        for name in ("int8", "fp16"):
            enginesmith.export(*classifier(), self.output, precision=name, until=name)
        self.assertEqual([path.name for path in self.folder.glob("m_*")], ["m_fp16.onnx"])

    def test_a_hub_model_keeps_its_range_and_is_judged_by_its_task(self):
        words = "export", "hf", "-m", tiny_models.save("bert", self.folder), "--dynamic-sequence"
        outcome = commands.succeeding(*words, "--precision=int8", "--until=int8", "-o", self.output)
        self.assertRegex(outcome.out, r"PASSED +INT8 ONNX.*\n +quantized_error(.|\n)*sequence")
