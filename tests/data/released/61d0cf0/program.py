"""A user's program that follows the manual of 61d0cf0. It must keep running as it stands."""

import json
import sys
from pathlib import Path

import numpy as np
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import enginesmith


def classifier() -> tuple[nn.Module, list[torch.Tensor]]:
    """For `export imx`."""
    torch.manual_seed(0)
    layers = nn.Conv2d(3, 4, 3), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(4, 3)
    return nn.Sequential(*layers), [torch.rand(1, 3, 16, 16) for _ in range(8)]


def quantised(folder: Path) -> dict[str, object]:
    torch.manual_seed(0)
    module, x = nn.Sequential(nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 4)), torch.randn(64, 64)
    report = enginesmith.export(
        module,
        DataLoader(TensorDataset(x, module(x).argmax(dim=1)), batch_size=4),
        folder / "q.onnx",
        until="int8",
        precision="int8",
        outputs=["scores"],
        dynamic_axes={"input": {0: "batch"}},
        metrics=[enginesmith.accuracy_drop(10)],
    )
    with enginesmith.load(folder / "q.report.json", device="cpu") as model:
        scores = model(input=x[:3])["scores"]
        try:
            model({"input": x[:9].numpy()})
        except enginesmith.InputError:
            refused = True
        return {
            "gates": [[gate.name, gate.status] for gate in report.gates],
            "limits": {f.metric: f.limit for f in report.gates[1].figures},
            "format": report.precision.format,
            "file": model.path.name,
            "axes": model.axes,
            "input": [str(model.inputs["input"].dtype), model.inputs["input"].shape],
            "right": np.allclose(scores, module(x[:3]).detach(), atol=1e-5),
            "refused": refused,
        }


def pair(folder: Path) -> dict[str, object]:
    front, back = nn.Linear(8, 8), nn.Linear(8, 2)
    xs = [torch.randn(1, 8) for _ in range(4)]
    recipes = {
        "front": enginesmith.recipe_for(front, xs, exporter="torchscript"),
        "back": enginesmith.recipe_for(
            back, [front(x).detach() for x in xs], exporter="torchscript"
        ),
    }

    def run(graphs, inputs):
        return graphs["back"]({"input": graphs["front"](inputs)["output"]})

    def reference(inputs):
        return {"output": back(front(torch.tensor(inputs["input"]))).detach().numpy()}

    samples = recipes["front"].samples
    whole = enginesmith.RecipeSet("pair", recipes, enginesmith.Chain(samples, reference, run))
    report = enginesmith.export_recipe(whole, enginesmith.ExportOptions(folder / "m.onnx", "fp16"))
    found = run(enginesmith.load(report.path).graphs, samples[0].inputs)["output"]
    return {
        "gates": [[gate.name, gate.status] for gate in report.gates],
        "graphs": sorted(name for name in report.files if name.endswith(".onnx")),
        "right": np.allclose(found, reference(samples[0].inputs)["output"], atol=1e-5),
    }


if __name__ == "__main__":
    print(json.dumps({"quantised": quantised(Path(sys.argv[1])), "pair": pair(Path(sys.argv[1]))}))
