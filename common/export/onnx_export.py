"""A recipe's module as an optimised FP32 ONNX graph."""

import contextlib
import re
import tempfile
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import onnx_ir as ir
import torch
from torch import Tensor, nn

from enginesmith.common.base import progress
from enginesmith.common.base.errors import InputError, StageError
from enginesmith.common.export.branches import Branch, Watcher
from enginesmith.common.export.hush import hushed
from enginesmith.common.export.recipe import Axis, Recipe
from enginesmith.common.graph.files import load_model
from enginesmith.common.graph.passes.module_labels import label_modules
from enginesmith.common.graph.passes.opset import DYNAMO_OPSET, lower_opset
from enginesmith.common.graph.passes.optimize import optimize
from enginesmith.common.graph.passes.portable import portable
from enginesmith.common.runners.pytorch import tensors, with_names
from enginesmith.common.runners.torch_failure import explained

OPSETS = range(13, 24)  # What both the exporter and TensorRT's parser support.
_NODE_METADATA = 10  # The IR version that lets a node carry its module's path.
_BRANCHES = re.compile("Converting a tensor to a Python|Using len|Iterating over")
_Export = Callable[..., Any]  # `torch.onnx.export`, given the module and its tensors


@dataclass(frozen=True)
class Exported:
    model: ir.Model
    branches: Sequence[Branch]
    unknown_branches: Sequence[str]  # The lines at which TorchScript took one, on unknown terms
    remarks: Sequence[str] = ()


class _Positional(nn.Module):
    """Gives the exporters flat inputs and outputs, whatever the module takes and returns."""

    def __init__(self, recipe: Recipe, inputs: Sequence[str], outputs: Sequence[str]) -> None:
        super().__init__()
        self.model, self._inputs, self._outputs = recipe.module, inputs, outputs
        self.axes = {
            name: {index: axis.name for index, axis in recipe.dynamic_axes.get(name, {}).items()}
            for name in inputs
        }
        self.watcher = Watcher(list(self.axes.values()))

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        is_compiled = torch.compiler.is_dynamo_compiling()  # The exporter's last resort
        with contextlib.nullcontext() if is_compiled else self.watcher.around(inputs):
            result = self.model(**dict(zip(self._inputs, inputs, strict=True)))
        return tuple(with_names(result, self._outputs).values())


def require_opset(opset: int) -> None:
    if opset not in OPSETS:
        raise InputError(
            f"Opset {opset} was asked for; {OPSETS[0]} to {OPSETS[-1]} can be written."
        )


def export_graph(recipe: Recipe, outputs: Sequence[str]) -> Exported:
    """Traces the first sample. The graph has the recipe's opset, and each node its module path."""
    is_recurrent = any(isinstance(part, nn.RNNBase) for part in recipe.module.modules())
    if is_recurrent and recipe.dynamic_axes and recipe.exporter == "dynamo":
        with contextlib.suppress(StageError):
            traced = _export(replace(recipe, exporter="torchscript"), outputs)
            why = "the other exporter fixes the length of a recurrent layer's sequence"
            return replace(traced, remarks=[f"It was traced by TorchScript, since {why}."])
    return _export(recipe, outputs)


def _export(recipe: Recipe, outputs: Sequence[str]) -> Exported:
    example = _example(recipe)
    wrapper = _Positional(recipe, list(example), outputs).eval()
    trace = _dynamo if recipe.exporter == "dynamo" else _torchscript
    ends: dict[str, Any] = {"input_names": list(example), "output_names": list(outputs)}
    export: _Export = partial(torch.onnx.export, wrapper, tuple(example.values()), **ends)
    try:
        with (
            torch.no_grad(),
            hushed(),
            warnings.catch_warnings(record=True, action="always") as said,
        ):
            model = trace(export, wrapper.axes, recipe)
    except Exception as error:  # The exporters pass on whatever the model's code raises.
        other = "\n  The other exporter, --dynamo, may manage." * (recipe.exporter != "dynamo")
        raise StageError(
            f"PyTorch cannot export {recipe.name}: {explained(error, wrapper.model)}{other}"
        ) from error
    label_modules(model, wrapper, "model")
    if recipe.optimize:
        optimize(model)
    lower_opset(model, recipe.opset)
    portable(model)
    model.ir_version = max(model.ir_version, _NODE_METADATA)
    model.metadata_props.update(recipe.metadata)
    if recipe.annotate:
        recipe.annotate(model)
    unknown = _traced_branches(said, wrapper, example) if recipe.dynamic_axes else []
    return Exported(model, wrapper.watcher.branches, unknown)


def _traced_branches(
    said: Sequence[warnings.WarningMessage], wrapper: _Positional, example: Mapping[str, Tensor]
) -> list[str]:
    """TorchScript only warns of a branch, so the other exporter is asked for its condition.

    Returns the lines of those that it cannot tell.
    """
    ours = Path(torch.__file__).parent
    lines = [
        f"{Path(warning.filename).name}:{warning.lineno}"
        for warning in said
        if warning.category is torch.jit.TracerWarning and _BRANCHES.match(str(warning.message))
        if not Path(warning.filename).is_relative_to(ours)
    ]
    shapes = tuple(dict.fromkeys(axes, torch.export.Dim.AUTO) for axes in wrapper.axes.values())
    with contextlib.suppress(Exception), torch.no_grad(), warnings.catch_warnings(action="ignore"):
        if lines:
            with progress.task("Looking for branches on a dynamic size"), hushed():
                torch.export.export(wrapper, tuple(example.values()), dynamic_shapes=(shapes,))
        return []
    return list(dict.fromkeys(lines))


def _example(recipe: Recipe) -> dict[str, Tensor]:
    example = tensors(recipe.samples[0].inputs)
    # Tracing takes an axis of size 1 to be always 1, and the graph then fails at other sizes.
    for name, axes in recipe.dynamic_axes.items():
        for index in axes:
            if example[name].shape[index] == 1:
                example[name] = example[name].repeat_interleave(2, dim=index)
    return example


def _dynamo(export: _Export, names: Mapping[str, dict[int, str]], recipe: Recipe) -> ir.Model:
    shapes = (tuple(names.values()),) if recipe.dynamic_axes else None
    opset = max(recipe.opset, DYNAMO_OPSET)
    return export(dynamic_shapes=shapes, opset_version=opset, optimize=False, verbose=False).model


def _torchscript(export: _Export, names: Mapping[str, dict[int, str]], recipe: Recipe) -> ir.Model:
    with tempfile.TemporaryDirectory() as folder:
        path, axes = Path(folder) / "traced.onnx", {n: a for n, a in names.items() if a}
        settings = {"opset_version": recipe.opset, "do_constant_folding": recipe.optimize}
        export(str(path), dynamic_axes=axes, dynamo=False, **settings)
        model = ir.external_data.load_to_model(load_model(path))
    for value in model.graph.outputs if axes else ():
        # This exporter may state the traced sizes, which the optimiser would then rely on.
        value.shape = value.shape and ir.Shape([None] * len(value.shape))
    return model


def require_dynamic(model: ir.Model, axes: Mapping[str, Mapping[int, Axis]]) -> None:
    for value in model.graph.inputs:
        for index, axis in axes.get(str(value.name), {}).items():
            if value.shape is not None and value.shape.is_static(index):
                raise StageError(
                    f"The axis {axis.name!r} of {value.name!r} was to be dynamic, but the model's "
                    f"code fixes it at {value.shape[index]}. Export it with that axis static."
                )
