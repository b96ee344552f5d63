"""A user's program, written against the first release. It must keep running as it stands."""

import dataclasses
import json
import sys
from pathlib import Path

import torch
from PIL import Image
from torch import nn

import enginesmith
from enginesmith import (
    Axis,
    Comparison,
    EngineOptions,
    EnginesmithError,
    ExportOptions,
    Fp16Options,
    GateError,
    InputError,
    Metric,
    Recipe,
    Report,
    Sample,
    StageError,
)


def largest(comparison: Comparison) -> float:
    return float(abs(comparison.candidate["y"] - comparison.reference["y"]).max())


def recipe() -> Recipe:
    torch.manual_seed(0)
    module = nn.Sequential(nn.Linear(8, 8), nn.Tanh(), nn.Linear(8, 8))
    return Recipe(
        "mine",
        module,
        [Sample(f"s{i}", {"input": torch.randn(2, 8).numpy()}) for i in range(4)],
        ["y"],
        {"input": {0: Axis("batch", 1, 2, 4)}},
        [enginesmith.relative_error(1e-4, name="close")],
        [Metric("largest", 0.01, largest, "units")],
        keep_fp32=["Tanh"],
        side_files={".txt": b"hello"},
        metadata={"owner": "me"},
        pictures=lambda comparison: {"Grey": Image.new("L", (4, 4))},
    )


def main(folder: Path) -> dict[str, object]:
    mine = recipe()
    options = ExportOptions(
        folder / "m.onnx",
        "engine",
        "fp16",
        limits={"largest": 0.02},
        fp16=Fp16Options(min_share=0.5),
        engine=EngineOptions(backend="rtx", axes={"batch": (1, 2, 3)}),
    )
    report: Report = enginesmith.export_recipe(mine, options)
    assert report.passed and report.precision and report.engine and report.path and report.page
    stored = Report.from_stored(json.loads(report.as_json()), report.path)
    figure = stored.gates[1].figures[0]

    tensors = [torch.tensor(sample.inputs["input"]) for sample in mine.samples]
    short = enginesmith.export(mine.module, tensors, str(folder / "s.onnx"), until="onnx")
    plain = enginesmith.recipe_for(mine.module, tensors, exporter="torchscript")
    strict = ExportOptions(folder / "f.onnx", until="fp16", limits={"fp16_error": 1e-9})
    errors = []
    for bad in (plain, dataclasses.replace(plain, samples=[])):
        try:
            enginesmith.export_recipe(bad, strict)
        except GateError as error:
            errors.append([error.exit_status, error.report.gates[-1].status])
        except (InputError, StageError) as error:
            errors.append([error.exit_status, isinstance(error, EnginesmithError)])
    return {
        "files": sorted(report.files),
        "gates": [[gate.name, gate.status] for gate in (*report.gates[:2], *short.gates)],
        "figure": [
            figure.metric,
            figure.limit,
            figure.unit,
            figure.passed,
            figure.value < figure.limit,
        ],
        "precision": [report.precision.fp16_share, report.precision.strategy],
        "profiles": report.engine.profiles,
        "pictures": list(report.details.pictures),
        "errors": errors,
    }


if __name__ == "__main__":
    print(json.dumps(main(Path(sys.argv[1]))))
