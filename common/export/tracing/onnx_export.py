"""A recipe's module as an optimised FP32 ONNX graph."""

import contextlib
import re
import tempfile
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import onnx_ir as ir
import torch
from torch import Tensor, nn

from enginesmith.common.base import progress
from enginesmith.common.base.errors import StageError
from enginesmith.common.base.hush import hushed
from enginesmith.common.export.recipe import Recipe
from enginesmith.common.export.sampling import contract_of
from enginesmith.common.export.tracing import opsets
from enginesmith.common.export.tracing.branches import Branch, ShapesOnly, Watcher
from enginesmith.common.export.tracing.checks import PassedChecks
from enginesmith.common.export.tracing.dynamic_ops import DynamicOps
from enginesmith.common.export.tracing.exact_ops import TRANSLATIONS, ExactOps
from enginesmith.common.export.tracing.fixed_axes import refuse_if_fixed
from enginesmith.common.export.tracing.masked_attention import MaskedAttention
from enginesmith.common.export.tracing.traced_reads import Read, Reads
from enginesmith.common.gates.inputs import sizes
from enginesmith.common.graph.files import load_model
from enginesmith.common.graph.passes.exact_sizes import exact_resizes
from enginesmith.common.graph.passes.module_labels import label_modules
from enginesmith.common.graph.passes.opset import DYNAMO_OPSET, lower_opset
from enginesmith.common.graph.passes.optimize import optimize
from enginesmith.common.graph.passes.portable import portable
from enginesmith.common.runners.pytorch import tensors, with_names
from enginesmith.common.runners.torch_failure import explained
from enginesmith.common.runners.torch_state import restoring
from enginesmith.common.runners.torch_wrapper import unwrapped
from enginesmith.common.vision import nms

_NODE_METADATA = 10  # The IR version that lets a node carry its module's path.
_BRANCHES = re.compile("Converting a tensor to a Python|Using len|Iterating over")
_PADDING = (
    "At padded positions a TransformerEncoder gives what it gives in training. PyTorch's fast "
    "path, which gives zeros there, was off."
)
_Export = Callable[..., Any]  # `torch.onnx.export`, given the module and its tensors


@dataclass(frozen=True)
class Exported:
    model: ir.Model
    branches: Sequence[Branch]
    frozen: Sequence[Read]  # Values that TorchScript froze, and that may differ for other inputs
    exporter: str
    fallback_reason: str = ""  # Why that is not the recipe's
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
        self.reads: dict[Read, None] = {}

    def forward(self, *inputs: Tensor) -> tuple[Tensor, ...]:
        is_compiled = torch.compiler.is_dynamo_compiling()  # The exporter's last resort
        given = dict(zip(self._inputs, inputs, strict=True))
        if is_compiled:
            result = self.model(**given)
        else:
            is_traced = torch.jit.is_tracing()
            watching = Reads(inputs, self.reads) if is_traced else self.watcher.around(inputs)
            dynamic = DynamicOps(any(map(any, self.axes.values())))
            with watching, ExactOps(), dynamic, MaskedAttention(inputs), PassedChecks():
                result = self.model(**given)
        results = with_names(result, self._outputs).values()
        # An input that is returned as it is would lose its name to the output.
        return tuple(t.clone() if any(t is given for given in inputs) else t for t in results)


def export_graph(recipe: Recipe, outputs: Sequence[str], may_raise_opset: bool = False) -> Exported:
    """Traces the first sample. The graph has the recipe's opset, and each node its module path."""
    try:
        return _by_either_exporter(recipe, outputs)
    except opsets.OpsetError as error:
        if not may_raise_opset or not recipe.opset < error.needed <= opsets.OPSETS[-1]:
            raise
        newer = export_graph(replace(recipe, opset=error.needed), outputs, may_raise_opset)
        remark = f"The opset was raised to {error.needed}, for {error.operator}."
        return replace(newer, remarks=[remark, *newer.remarks])


def _by_either_exporter(recipe: Recipe, outputs: Sequence[str]) -> Exported:
    is_recurrent = any(isinstance(part, nn.RNNBase) for part in recipe.module.modules())
    if is_recurrent and recipe.dynamic_axes and recipe.exporter == "dynamo":
        with contextlib.suppress(StageError):
            traced = _export(replace(recipe, exporter="torchscript"), outputs)
            why = "the other exporter fixes the length of a recurrent layer's sequence"
            return replace(traced, fallback_reason=why)
    return _export(recipe, outputs)


def _export(recipe: Recipe, outputs: Sequence[str]) -> Exported:
    example = _example(recipe)
    wrapper = _Positional(recipe, list(example), outputs).eval()
    own = unwrapped(recipe.module)
    trace = _dynamo if recipe.exporter == "dynamo" else _torchscript
    ends: dict[str, Any] = {"input_names": list(example), "output_names": list(outputs)}
    export: _Export = partial(torch.onnx.export, wrapper, tuple(example.values()), **ends)
    try:
        with _tracing(recipe.module) as said:
            model = trace(export, wrapper.axes, recipe)
    except Exception as error:  # The exporters pass on whatever the model's code raises.
        opsets.require_no_newer(error)
        refuse_if_fixed(error, wrapper.axes, wrapper.watcher.branches)
        hint = "" if trace is _dynamo else "\n  The other exporter, --dynamo, may manage."
        cause = explained(error, own)
        raise StageError(f"PyTorch cannot export {recipe.name}: {cause}{hint}") from error
    opsets.require_operators(model)
    label_modules(model, wrapper, next(n for n, part in wrapper.named_modules() if part is own))
    _finish(model, recipe)
    frozen = _frozen(wrapper, recipe, _has_branched(said))
    pads = any(getattr(part, "use_nested_tensor", False) for part in own.modules())
    remarks = [_PADDING] if pads else []
    return Exported(model, wrapper.watcher.branches, frozen, recipe.exporter, remarks=remarks)


def _finish(model: ir.Model, recipe: Recipe) -> None:
    """From the graph as it was traced, to the one that is saved."""
    exact_resizes(model)
    try:
        if recipe.optimize:
            optimize(model)
    except ir.passes.PassError as error:
        raise StageError(
            f"The graph of {recipe.name} cannot be simplified: {explained(error)}\n"
            "  With optimize=False in its recipe, it is kept as it was traced."
        ) from error
    lower_opset(model, recipe.opset)
    portable(model)
    model.ir_version = max(model.ir_version, _NODE_METADATA)
    model.metadata_props.update(recipe.metadata)
    if recipe.annotate:
        recipe.annotate(model)


def _frozen(wrapper: _Positional, recipe: Recipe, has_branched: bool) -> list[Read]:
    """What TorchScript froze, of the inputs' values or of their dynamic sizes."""
    reads = list(wrapper.reads)
    frozen = [read for read in reads if read.is_of_values]
    if recipe.dynamic_axes and has_branched:
        # The other exporter keeps a number symbolic, as in math.floor(height * 0.7).
        is_known = _watch_symbols(wrapper, _example(recipe))
        told = {branch.where for branch in wrapper.watcher.branches}
        numbers = [r for r in reads if r.is_the_users and not r.is_a_test and r.where not in told]
        frozen += _on_dynamic_sizes(numbers if is_known else reads, wrapper, recipe)
    return [read for read in frozen if read.decides()]


def _has_branched(said: Sequence[warnings.WarningMessage]) -> bool:
    return any(
        warning.category is torch.jit.TracerWarning and _BRANCHES.match(str(warning.message))
        for warning in said
        if not Path(warning.filename).is_relative_to(Path(torch.__file__).parent)
    )


@contextlib.contextmanager
def _tracing(module: nn.Module) -> Iterator[list[warnings.WarningMessage]]:
    """Prints nothing, and leaves the module as it was. Yields the warnings."""
    catching = warnings.catch_warnings(record=True, action="always")
    with torch.no_grad(), hushed(), restoring(module), catching as said:
        yield said


@contextlib.contextmanager
def _trying(wrapper: _Positional) -> Iterator[None]:
    """A run that only gathers facts, and may fail."""
    task = progress.task("Looking for branches on a dynamic size")
    with task, contextlib.suppress(Exception), _tracing(wrapper.model):
        yield


def _watch_symbols(wrapper: _Positional, example: Mapping[str, Tensor]) -> bool:
    """TorchScript does not know a branch's condition, so the other exporter is asked for it."""
    shapes = tuple(dict.fromkeys(axes, torch.export.Dim.AUTO) for axes in wrapper.axes.values())
    with _trying(wrapper), ShapesOnly():
        torch.export.export(wrapper, tuple(example.values()), dynamic_shapes=(shapes,))
    return wrapper.watcher.has_seen_all


def _on_dynamic_sizes(reads: Sequence[Read], wrapper: _Positional, recipe: Recipe) -> list[Read]:
    """Those whose sizes are other ones when the module is traced at other sizes."""
    if not (reads := [read for read in reads if read.sizes]):
        return []
    contract = contract_of(recipe)
    own = contract.sizes_in(_example(recipe))
    other = {axis: sizes.round_size(contract, axis, 2 * size) for axis, size in own.items()}
    other = {a: contract.axes[a][0] if size == own[a] else size for a, size in other.items()}
    wrapper.reads = {}
    with _trying(wrapper):
        inputs = tensors(sizes.stretched(recipe.samples, contract, other).inputs)
        torch.jit.trace(wrapper, tuple(inputs.values()), check_trace=False)
    return [read for read in reads if read not in wrapper.reads]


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
    how = {"opset_version": opset, "custom_translation_table": TRANSLATIONS | nms.TRANSLATIONS}
    return export(dynamic_shapes=shapes, optimize=False, verbose=False, **how).model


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
