"""A recipe's module as an optimised FP32 ONNX graph."""

import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

import onnx_ir as ir
import torch
from torch import Tensor, nn

from enginesmith.common.errors import InputError, StageError
from enginesmith.common.graph.files import load_model
from enginesmith.common.passes.module_labels import label_modules
from enginesmith.common.passes.opset import DYNAMO_OPSET, lower_opset
from enginesmith.common.passes.optimize import optimize
from enginesmith.common.recipe import Axis, Recipe
from enginesmith.common.runners.pytorch import named_tensors, tensors
from enginesmith.common.torch_failure import explained

OPSETS = range(13, 24)  # What both the exporter and TensorRT's parser support.
_NODE_METADATA = 10  # The IR version that lets a node carry its module's path.


class _Positional(nn.Module):
    """Gives the exporters flat inputs and outputs, whatever the module takes and returns."""

    def __init__(self, model: nn.Module, names: Sequence[str]) -> None:
        super().__init__()
        self.model = model
        self._names = names

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        result = self.model(**dict(zip(self._names, inputs, strict=True)))
        return tuple(tensor for _, tensor in named_tensors(result))


def require_opset(opset: int) -> None:
    if opset not in OPSETS:
        raise InputError(
            f"Opset {opset} was asked for; {OPSETS[0]} to {OPSETS[-1]} can be written."
        )


def export_graph(recipe: Recipe, outputs: Sequence[str]) -> ir.Model:
    """Traces the first sample. The graph has the recipe's opset, and each node its module path."""
    example = _example(recipe)
    wrapper = _Positional(recipe.module, list(example)).eval()
    trace = _dynamo if recipe.exporter == "dynamo" else _torchscript
    try:
        with torch.no_grad():
            model = trace(wrapper, example, outputs, recipe)
    except Exception as error:  # The exporters pass on whatever the model's code raises.
        other = "\n  The other exporter, --dynamo, may manage." * (recipe.exporter != "dynamo")
        raise StageError(
            f"PyTorch cannot export {recipe.name}: {explained(error)}{other}"
        ) from error
    label_modules(model, wrapper, "model")
    if recipe.optimize:
        optimize(model)
    lower_opset(model, recipe.opset)
    _require_dynamic(model, recipe.dynamic_axes)
    model.ir_version = max(model.ir_version, _NODE_METADATA)
    model.metadata_props.update(recipe.metadata)
    if recipe.annotate:
        recipe.annotate(model)
    return model


def _example(recipe: Recipe) -> dict[str, Tensor]:
    example = tensors(recipe.samples[0].inputs)
    # Tracing takes an axis of size 1 to be always 1, and the graph then fails at other sizes.
    for name, axes in recipe.dynamic_axes.items():
        for index in axes:
            if example[name].shape[index] == 1:
                example[name] = example[name].repeat_interleave(2, dim=index)
    return example


def _dynamo(
    wrapper: nn.Module,
    example: Mapping[str, Tensor],
    outputs: Sequence[str],
    recipe: Recipe,
) -> ir.Model:
    axes, opset = recipe.dynamic_axes, recipe.opset
    shapes = tuple({i: axis.name for i, axis in axes.get(name, {}).items()} for name in example)
    program = torch.onnx.export(
        wrapper,
        tuple(example.values()),
        input_names=list(example),
        output_names=list(outputs),
        dynamic_shapes=(shapes,) if axes else None,
        opset_version=max(opset, DYNAMO_OPSET),
        dynamo=True,
        optimize=False,
        verbose=False,
    )
    assert program is not None
    return program.model


def _torchscript(
    wrapper: nn.Module,
    example: Mapping[str, Tensor],
    outputs: Sequence[str],
    recipe: Recipe,
) -> ir.Model:
    axes, opset = recipe.dynamic_axes, recipe.opset
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "traced.onnx"
        torch.onnx.export(
            wrapper,
            tuple(example.values()),
            str(path),
            input_names=list(example),
            output_names=list(outputs),
            dynamic_axes={n: {i: axis.name for i, axis in a.items()} for n, a in axes.items()},
            opset_version=opset,
            do_constant_folding=recipe.optimize,
            dynamo=False,
        )
        model = ir.external_data.load_to_model(load_model(path))
    for value in model.graph.outputs if axes else ():
        # This exporter may state the traced sizes, which the optimiser would then rely on.
        value.shape = value.shape and ir.Shape([None] * len(value.shape))
    return model


def _require_dynamic(model: ir.Model, axes: Mapping[str, Mapping[int, Axis]]) -> None:
    for value in model.graph.inputs:
        for index, axis in axes.get(str(value.name), {}).items():
            if value.shape is not None and value.shape.is_static(index):
                raise StageError(
                    f"The axis {axis.name!r} of {value.name!r} was to be dynamic, but the model's "
                    f"code fixes it at {value.shape[index]}. Export it with that axis static."
                )
