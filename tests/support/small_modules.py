"""Recipes of one function of a tensor and a linear layer."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from absl.testing import parameterized
from torch import Tensor, nn

import enginesmith
from enginesmith.common.runners.choose import runner_for

Function = Callable[[Tensor, nn.Linear], Any]


class Net(nn.Module):
    def __init__(self, function: Function) -> None:
        super().__init__()
        self.function, self.layer = function, nn.Linear(8, 8)

    def forward(self, x: Tensor) -> Any:
        return self.function(x, self.layer)


def recipe(
    function: Function, shape: tuple[int, ...] = (2, 8), seed: int = 0, **fields: Any
) -> enginesmith.Recipe:
    torch.manual_seed(seed)
    return enginesmith.recipe_for(Net(function), list(torch.randn(4, *shape)), **fields)


class ModuleCase(parameterized.TestCase):
    def setUp(self) -> None:
        self.folder = Path(self.create_tempdir())

    def export(self, made: enginesmith.Recipe, **options: Any) -> enginesmith.Report:
        options = {"output": self.folder / "m.onnx", "until": "fp16", **options}
        return enginesmith.export_recipe(made, enginesmith.ExportOptions(**options))

    def results(self, x: np.ndarray, name: str = "m.onnx") -> dict[str, np.ndarray]:
        return dict(runner_for(self.folder / name)({"x": x.astype(np.float32)}))
