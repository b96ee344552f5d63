"""The kernels of each model's FP16 engine, and what each optimising pass buys.

The FP16 graph has the recipe's pins and no search, so that passes differ by nothing else.
"""

import argparse
import dataclasses
import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

import onnx_ir as ir

from enginesmith.common.export.recipe import Recipe
from enginesmith.common.export.tracing.onnx_export import export_graph
from enginesmith.common.graph.files import load_model, save_model
from enginesmith.common.graph.modules import pinned
from enginesmith.common.graph.passes.opset import DYNAMO_OPSET
from enginesmith.common.graph.passes.optimize import FOR_SPEED, optimize
from enginesmith.common.graph.prepare import prepare
from enginesmith.common.graph.products import is_product, multiply_adds
from enginesmith.common.precision.convert import convert
from enginesmith.common.precision.formats import FP16
from enginesmith.common.precision.propagation import Propagation
from enginesmith.common.runners.cost import stand_in
from enginesmith.models.doclayout.recipe import doclayout_recipe
from enginesmith.models.hf.recipe import hf_recipe
from enginesmith.models.hf.settings import HfSettings
from enginesmith.models.sharp.recipe import sharp_recipe
from enginesmith.models.stereo.recipe import stereo_recipe
from enginesmith.models.stereo.settings import StereoSettings
from enginesmith.tests.support import seeded_doclayout, sharp_reference, stereo_reference
from enginesmith.tools.benchmarks.measuring import Row, measure, scratch_folder, show
from enginesmith.tools.benchmarks.models.stereo_graph import ONE_RUN
from enginesmith.trt.build import build_engine
from enginesmith.trt.options import EngineOptions


def _pruned(folder: Path, iterations: int) -> Recipe:
    checkpoint = stereo_reference.write_checkpoint("pruned", folder / "pruned.pth")
    return stereo_recipe(str(checkpoint), StereoSettings(iterations=iterations))


def _sharp(folder: Path, size: str) -> Recipe:
    checkpoint = sharp_reference.write_checkpoint(size, folder / "sharp.pt")
    return sharp_recipe(checkpoint, sharp_reference.DATA / size / "config.json")


def _doclayout(folder: Path) -> Recipe:
    model = seeded_doclayout.write_model(folder / "layout", classes=2, unit_gains=False)
    return doclayout_recipe(str(model), dynamic_batch=False)


_RECIPES: dict[str, Callable[[Path], Recipe]] = {
    "pruned": lambda folder: _pruned(folder, 8),
    "pruned-2-steps": lambda folder: _pruned(folder, 2),
    "starter": lambda _: stereo_recipe(),
    "dinov2-small": lambda _: hf_recipe(HfSettings("facebook/dinov2-small")),
    "dinov2-small-opset-20": lambda _: hf_recipe(HfSettings("facebook/dinov2-small", opset=20)),
    "distilgpt2": lambda _: hf_recipe(HfSettings("distilbert/distilgpt2", "text-generation")),
    "doclayout": _doclayout,
    "sharp": lambda folder: _sharp(folder, "full"),
    "sharp-small": lambda folder: _sharp(folder, "small"),
}
_WHOLE = ("pruned", "starter", "dinov2-small", "doclayout", "sharp")
_FOR_PASSES = ("pruned-2-steps", "dinov2-small-opset-20", "distilgpt2", "doclayout", "sharp-small")


def _counts(model: ir.Model, recipe: Recipe, folder: Path) -> Row:
    save_model(model, folder / "m.onnx")
    layout = Propagation(model := prepare(load_model(folder / "m.onnx")), FP16)
    plan = layout.plan(layout.shape_arithmetic() | pinned(model, recipe.keep_fp32), {})
    files = save_model(convert(model, plan), folder / "half.onnx")
    engine = build_engine(folder / "half.onnx", folder / "m.engine", EngineOptions("rtx"))
    assert engine.kernels and engine.kernels.written_bytes and engine.activation_bytes
    return {
        "kernels": engine.kernels.kernels,
        "MB written": round(engine.kernels.written_bytes / 1e6),
        "activations, MB": round(engine.activation_bytes / 1e6),
        "G multiply-adds": f"{sum(map(_multiply_adds, filter(is_product, model.graph))) / 1e9:.1f}",
        "file, MB": f"{sum(file.stat().st_size for file in files) / 1e6:.1f}",
    }


def _multiply_adds(node: ir.Node) -> int:
    *inputs, result = map(stand_in, (*node.inputs[:2], node.outputs[0]))
    assert result is not None and inputs[0] is not None and inputs[1] is not None, node.name
    return multiply_adds(node, inputs, result)  # type: ignore[arg-type]


def _without_each_pass(recipe: Recipe, folder: Path) -> Iterator[Row]:
    """Only those that change this graph."""
    plain = dataclasses.replace(recipe, optimize=False, opset=max(recipe.opset, DYNAMO_OPSET))
    raw = export_graph(plain, recipe.outputs).model

    def row(passes: Sequence[ir.passes.PassBase]) -> tuple[Row, Sequence[ir.passes.PassBase]]:
        model = raw.clone()
        used = [each for each in passes if each(model).modified and each in FOR_SPEED]
        counts = _counts(model, recipe, folder)
        ran = measure([sys.executable, "-c", ONE_RUN, folder / "m.onnx"])
        on_cpu = {"CPU s": f"{sum(map(float, ran.output.split())):.2g}", "peak GB": ran.peak_gb}
        return counts | on_cpu, used

    whole, used = row(optimize.passes)
    yield {"without": ""} | whole
    for left_out in used:
        others = [each for each in optimize.passes if each is not left_out]
        yield {"without": left_out.function.__name__} | row(others)[0]  # type: ignore[attr-defined]


def rows() -> Iterator[Row]:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", choices=list(_RECIPES))
    parser.add_argument("--passes", action="store_true", help="switch each pass off in turn")
    args = parser.parse_args()
    for name in args.models or (_FOR_PASSES if args.passes else _WHOLE):
        with scratch_folder() as folder:
            (recipe := _RECIPES[name](folder)).module.eval()
            if args.passes:
                yield from ({"model": name} | row for row in _without_each_pass(recipe, folder))
            else:
                model = export_graph(recipe, recipe.outputs).model
                yield {"model": name} | _counts(model, recipe, folder)


if __name__ == "__main__":
    show(rows())
