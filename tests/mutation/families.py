"""A right file of each model family, and the gate that it has passed."""

import dataclasses
import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
import torch
from onnx import numpy_helper
from skimage import data
from torch import nn

import enginesmith
from enginesmith.common.base.arrays import Arrays, Runner, Sample
from enginesmith.common.export.sampling import contract_of
from enginesmith.common.gates.coverage import Criteria
from enginesmith.common.gates.examination import examine
from enginesmith.common.gates.gate import Finding, record
from enginesmith.common.gates.trials import Trials, trials_of
from enginesmith.common.graph.contract import Contract
from enginesmith.common.graph.files import load_model
from enginesmith.common.graph.prepare import prepare
from enginesmith.common.inputs.images import resized
from enginesmith.common.precision.formats import FP16
from enginesmith.common.runners.choose import runner_for
from enginesmith.common.runners.pytorch import PyTorch
from enginesmith.models.doclayout.bundled import bundled_pages
from enginesmith.models.doclayout.recipe import doclayout_recipe
from enginesmith.models.hf.recipe import hf_recipe
from enginesmith.models.hf.settings import HfSettings
from enginesmith.models.imx.agreement import agreement
from enginesmith.models.imx.metrics import metrics_for
from enginesmith.models.imx.simulation import Simulation
from enginesmith.models.pipeline.graph_gate import GraphGate
from enginesmith.models.sharp.photo import bundled
from enginesmith.models.sharp.recipe import sharp_recipe
from enginesmith.models.stereo.recipe import stereo_recipe
from enginesmith.models.stereo.settings import StereoSettings
from enginesmith.tests.mutation import damage, tasks
from enginesmith.tests.support import seeded_doclayout, sharp_reference, tiny_models

Moved = Callable[[Arrays, Arrays], bool]


@dataclass(frozen=True)
class Subject:
    path: Path
    gate: Callable[[Path], Finding]
    samples: Sequence[Sample]
    run: Callable[[Path], Runner]  # As a user would
    expected: Sequence[Arrays]
    has_moved: Moved
    kinds: Sequence[Callable[[onnx.GraphProto, damage.Chance], str]] = damage.KINDS


def _runner(file: Path) -> Runner:
    """A mutant is loaded once, for its task and its gate."""
    return _loaded(file, file.read_bytes())


@functools.lru_cache(2)
def _loaded(file: Path, _content: bytes) -> Runner:
    return runner_for(file)


def _exported(recipe: enginesmith.Recipe, folder: Path, has_moved: Moved) -> Iterator[Subject]:
    """The FP32 file and the FP16 one. The references are run once, for all their mutants."""
    recipe, path = dataclasses.replace(recipe, disposable=False), folder / "m.onnx"
    enginesmith.export_recipe(recipe, enginesmith.ExportOptions(path, until="fp16"))
    reference, model = PyTorch(recipe.reference or recipe.module, recipe.outputs), load_model(path)
    cases = record(reference, recipe.samples, "")
    exact = Trials(cases, (reference, reference.nudged), contract_of(recipe), prepare(model))
    exact.cover_the_ranges()
    rounded = trials_of(model, recipe.samples, Contract.of(model))
    exact.sweep_the_ranges()
    rounded.sweep_the_ranges()

    def fp32_gate(file: Path) -> Finding:
        claims, criteria = (
            Contract.of(load_model(file)),
            Criteria(recipe.onnx_metrics, rounds=False),
        )
        return examine(("onnx", ""), exact, _runner(file), claims, criteria)

    def fp16_gate(file: Path) -> Finding:
        return GraphGate((path, model), file, FP16, recipe.samples).judge(
            rounded, Criteria(recipe.fp16_metrics)
        )

    every = [*exact.cases, *exact.others]
    samples, expected = [case.sample for case in every], [case.expected for case in every]
    yield Subject(path, fp32_gate, samples, _runner, expected, has_moved)
    yield Subject(folder / "m_fp16.onnx", fp16_gate, samples, _runner, expected, has_moved)


class _TwoHeads(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.body = nn.Sequential(nn.Conv2d(3, 8, 3, padding=1), nn.LeakyReLU(), nn.GroupNorm(2, 8))
        self.heads = nn.Conv2d(8, 8, 3, padding=1)

    def forward(self, x: torch.Tensor) -> dict[str, torch.Tensor]:
        first, second = self.heads(self.body(x)).chunk(2, dim=1)
        return {"classes": first.softmax(-1), "depth": second.sigmoid() * 3}


def custom(folder: Path) -> Iterator[Subject]:
    torch.manual_seed(0)
    axes = {"x": {0: enginesmith.Axis("batch", 1, 2, 6)}}
    recipe = enginesmith.recipe_for(
        _TwoHeads(), list(torch.randn(3, 2, 3, 8, 8)), dynamic_axes=axes
    )
    return _exported(recipe, folder, tasks.relative)


class _Detector(nn.Module):
    """Boxes in pixels and scores in one tensor, as YOLO gives them."""

    def __init__(self) -> None:
        super().__init__()
        self.body = nn.Sequential(
            nn.Conv2d(3, 8, 4, 4), nn.SiLU(), nn.Conv2d(8, 8, 3, 2, 1), nn.SiLU()
        )
        self.boxes, self.classes = nn.Conv2d(8, 4, 1), nn.Conv2d(8, 3, 1)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        features = self.body(x)
        boxes, scores = self.boxes(features).sigmoid() * 640, (8 * self.classes(features)).sigmoid()
        return torch.cat([boxes, scores], dim=1).flatten(2)


def detector(folder: Path) -> Iterator[Subject]:
    torch.manual_seed(0)
    photos = (data.astronaut(), data.chelsea(), data.coffee(), data.rocket())
    samples = [resized(p / np.float32(255), 64, 64).transpose(2, 0, 1)[None] for p in photos]
    recipe = enginesmith.recipe_for(
        _Detector(), samples, dynamic_axes={"x": {0: enginesmith.Axis("batch", 1, 1, 8)}}
    )
    return _exported(recipe, folder, tasks.detections)


def stereo(folder: Path) -> Iterator[Subject]:
    return _exported(stereo_recipe(None, StereoSettings(64, 128, 32, 2)), folder, tasks.disparity)


def sharp(folder: Path) -> Iterator[Subject]:
    checkpoint = sharp_reference.write_checkpoint("small", folder / "small.pt")
    config = sharp_reference.DATA / "small" / "config.json"
    recipe = sharp_recipe(checkpoint, config, [bundled("astronaut")])
    return _exported(recipe, folder, tasks.gaussians)


def doclayout(folder: Path) -> Iterator[Subject]:
    """With few regions, as a real page has. Where they fill the queries, the last is a tie."""
    source = seeded_doclayout.write_model(folder / "model", doubt=0.79, **seeded_doclayout.TINY)
    recipe = doclayout_recipe(str(source), [next(bundled_pages())], dynamic_batch=False)
    # These seeded proposals are near ties, which every plan with the usual share of FP16 flips.
    return _exported(dataclasses.replace(recipe, min_fp16_share=None), folder, tasks.regions)


def hf(folder: Path) -> Iterator[Subject]:
    source = tiny_models.save("BertForSequenceClassification", folder)
    return _exported(hf_recipe(HfSettings(str(source), dynamic_batch=True)), folder, tasks.relative)


def imx(folder: Path) -> Iterator[Subject]:
    """A stored quantised classifier stands for its own float model, so no toolkit is needed."""
    stored = Path(__file__).parents[1] / "data" / "released" / "imx" / "resnet_imx.onnx"
    photos = (data.astronaut(), data.chelsea(), data.coffee(), data.rocket())
    parts = [resized(p[i:, i:].astype(np.float32), 32, 32) for p in photos for i in (0, 90, 180)]
    sample = Sample("photos", {"input": np.stack(parts).transpose(0, 3, 1, 2).astype(np.uint8)})
    # As stored it gives every photo one class, which hardly any damage would change.
    model, usual = onnx.load(stored), Simulation(stored)(sample.inputs)["classes"].mean(axis=0)
    bias = next(t for t in model.graph.initializer if t.name.endswith("classifier_1.layer.bias"))
    bias.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(bias) - usual, bias.name))
    onnx.save(model, path := folder / stored.name)
    cases, metrics = record(Simulation(path), [sample], ""), metrics_for(Simulation(path).card)
    gate = functools.partial(agreement, cases=cases, metrics=metrics)
    kinds = [
        kind for kind in damage.KINDS if kind not in damage.TRIGGERS
    ]  # Its gate has no probes.
    yield Subject(path, gate, [sample], Simulation, [cases[0].expected], tasks.classes, kinds)


FAMILIES = {
    family.__name__: family for family in (custom, detector, stereo, sharp, doclayout, hf, imx)
}
