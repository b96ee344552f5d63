"""A small exported set, of which each test gets a copy."""

import functools
import shutil
import tempfile
from pathlib import Path
from typing import Any

import torch
from absl.testing import absltest, parameterized

import enginesmith
from enginesmith import Axis
from enginesmith.common.graph import testing
from enginesmith.common.report.report import Report
from enginesmith.tests.support.small_modules import Function, recipe

X = testing.noise(0, 6, 8)
CUDA_GATE = "FP16 ONNX on the GPU against FP32 ONNX"


def made(
    function: Function = lambda x, layer: layer(x), largest: int = 6, **fields: Any
) -> enginesmith.Recipe:
    axes = {"x": {0: Axis("batch", 1, 2, largest)}} if largest else {}
    return recipe(function, dynamic_axes=axes, exporter="torchscript", **fields)


def exported(folder: Path, what: enginesmith.Recipe | None = None, **options: Any) -> Report:
    options = {"output": folder / "m.onnx", **options}
    return enginesmith.export_recipe(what or made(), enginesmith.ExportOptions(**options))


@functools.cache
def _original() -> Path:
    return exported(Path(tempfile.mkdtemp(dir=absltest.TEST_TMPDIR.value))).path.parent


class DeployCase(parameterized.TestCase):
    @classmethod
    def setUpClass(cls) -> None:
        cls.original = _original()
        cls.wanted = made().module(torch.tensor(X)).detach().numpy()

    def setUp(self) -> None:
        self.scratch = Path(self.create_tempdir())
        self.folder = shutil.copytree(self.original, self.scratch / "set")
        self.report = self.folder / "m.report.json"
