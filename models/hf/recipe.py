"""Any Hugging Face model as a recipe."""

import contextlib
import functools
import json
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from enginesmith.common.base.arrays import Sample
from enginesmith.common.base.errors import InputError
from enginesmith.common.export.recipe import Recipe
from enginesmith.common.graph.files import input_specs
from enginesmith.common.graph.modules import MODULE_KEY, module_path
from enginesmith.common.inputs import pretrained
from enginesmith.common.runners.pytorch import PyTorch
from enginesmith.models.hf import companion, sizes
from enginesmith.models.hf.hierarchy import Hierarchy, tree_lines
from enginesmith.models.hf.htp_report import HtpReport
from enginesmith.models.hf.inputs import Sources, make_samples, modalities, start_token
from enginesmith.models.hf.metrics import TaskMetrics
from enginesmith.models.hf.overlay import compared
from enginesmith.models.hf.processors import Processors
from enginesmith.models.hf.settings import HfSettings
from enginesmith.models.hf.tasks import Task, choose_task
from enginesmith.models.hf.wrapper import TaskModel, settle_outputs

_ONE_PASS = (
    "The graph is one forward pass with no key-value cache: it gives the next token's logits at "
    "every position. The loop that generates text is not in it."
)


def hf_recipe(settings: HfSettings, sources: Sources | None = None) -> Recipe:
    source, sources = settings.model, sources or Sources()
    config = pretrained.load_config(source, settings.trust_remote_code)
    task = choose_task(config, settings.task, source)
    model, missing = _load(task, config, settings)
    processors = Processors(source, settings.trust_remote_code)
    samples = make_samples(model, task, processors, settings, sources)
    first, wrapper = samples[0].inputs, TaskModel(model, task)
    names = settle_outputs(wrapper, samples[0], missing, settings.outputs, source)
    if unknown := settings.dynamic_axes.keys() - first.keys() - set(names.values()):
        tensors = ", ".join([*first, *names.values()])
        raise InputError(f"dynamic_axes names {min(unknown)!r}, and the tensors are {tensors}.")
    hierarchy = Hierarchy(model, lambda: PyTorch(wrapper)(first), settings.torch_modules)
    metrics = TaskMetrics(task, config, names)

    notes = [f"Task: {task.name}, as {type(model).__name__}."]
    notes += metrics.look_for_objects(PyTorch(wrapper), samples)
    notes += [_ONE_PASS] if task.kind == "next token" else []
    notes += [f"Not in the checkpoint, and not exported: {', '.join(missing)}."] if missing else []
    notes += ["\n".join(tree_lines(hierarchy.root))] if settings.with_report else []
    tags: dict[str, str] = {}
    report = HtpReport(model, task.name, settings, hierarchy, first)
    pictures = functools.partial(compared, metrics=metrics, labels=config.id2label)
    return Recipe(
        name="hf",
        module=wrapper,
        samples=samples,
        outputs=list(names.values()),
        dynamic_axes=sizes.dynamic_axes(settings, model, first),
        onnx_metrics=metrics.for_onnx(),
        fp16_metrics=metrics.for_fp16(),
        quantized_metrics=metrics.for_8_bits(),
        opset=settings.opset,
        exporter="dynamo" if settings.dynamo else "torchscript",
        optimize=settings.fold_constants,
        origin=pretrained.origin(source, config),
        notes=notes,
        side_files=_side_files(model, task, processors, names),
        annotate=functools.partial(
            _annotate, settings, hierarchy, missing, tags, _value_ranges(config, samples)
        ),
        pictures=pictures if metrics.detects else None,
        describe=(lambda path, stem: report(path, stem, tags)) if settings.with_report else None,
    )


def _load(task: Task, config: Any, settings: HfSettings) -> tuple[Any, list[str]]:
    import transformers

    # Plain products and a softmax, which TensorRT fuses; the fused operator exports with extra
    # nodes that guard against NaN.
    options = {} if config.model_type == "timm_wrapper" else {"attn_implementation": "eager"}
    auto_class = getattr(transformers, task.auto_class)
    return pretrained.load_weights(
        auto_class, settings.model, config, trust_remote_code=settings.trust_remote_code, **options
    )


def _side_files(
    model: Any, task: Task, processors: Processors, names: Mapping[str, str]
) -> dict[str, bytes]:
    reads = modalities(model)
    # With --samples none has been loaded yet, and the model may have none.
    wanted = [
        {"text": "tokenizer", "images": "image_processor", "audio": "audio_processor"}[r]
        for r in reads
    ]
    for name in [*wanted, *["tokenizer"] * (task.kind == "next token" or task.is_ctc)]:
        with contextlib.suppress(InputError):
            getattr(processors, name)
    stops = getattr(getattr(model, "generation_config", None), "eos_token_id", None)
    facts = companion.Companion(
        auto_class=task.auto_class,
        reads=reads,
        outputs=dict(names),
        labels=_labels(model.config, task),
        start_token=start_token(model),
        stop_tokens=[] if stops is None else np.ravel(stops).tolist(),
    )
    return companion.files(
        facts, processors.files() | {"config.json": model.config.to_json_string().encode()}
    )


def _labels(config: Any, task: Task) -> list[str]:
    if (
        task.kind in ("vectors", "span", "next token")
        or task.name in ("fill-mask", "depth-estimation")
        or task.is_ctc
    ):
        return []
    return [str(config.id2label.get(index, index)) for index in range(config.num_labels)]


def _value_ranges(config: Any, samples: Sequence[Sample]) -> dict[str, list[float]]:
    """What winml's consumers draw calibration data from; the upper end is not included."""
    ranges = {}
    for name, first in samples[0].inputs.items():
        values = np.concatenate([sample.inputs[name].reshape(-1) for sample in samples])
        if first.dtype.kind == "f":
            ranges[name] = [float(values.min()), float(values.max())]
        else:
            words = getattr(config, "vocab_size", 0) if name.endswith("input_ids") else 0
            ranges[name] = [0, max(int(values.max()) + 1, words, 2)]
    return ranges


def _annotate(
    settings: HfSettings,
    hierarchy: Hierarchy,
    missing: list[str],
    tags: dict[str, str],
    ranges: Mapping[str, list[float]],
    graph: ir.Model,
) -> None:
    weights = (
        v.const_value for v in graph.graph.initializers.values() if v.dtype == ir.DataType.FLOAT
    )
    if missing and any(tensor is not None and np.isnan(tensor.numpy()).any() for tensor in weights):
        raise pretrained.lacking_error(settings.model, missing)
    for node in graph.graph.all_nodes():
        node.metadata_props[MODULE_KEY] = f"{module_path(node)}.".removeprefix("model.")[:-1]
        tags[str(node.name)] = hierarchy.tag_of(module_path(node))
    if settings.tags:
        hierarchy.tag(graph, settings.full_tags)
    else:
        for node in graph.graph.all_nodes():
            node.metadata_props.clear()
    for value in graph.graph.outputs:
        for index, name in settings.dynamic_axes.get(str(value.name), {}).items():
            if value.shape is None or index >= len(value.shape):
                raise InputError(f"dynamic_axes: the output {value.name!r} has no axis {index}.")
            value.shape = ir.Shape([name if i == index else n for i, n in enumerate(value.shape)])
    inputs = [
        {"name": name, "dtype": str(spec.dtype), "shape": spec.shape, "value_range": ranges[name]}
        for name, spec in input_specs(graph).items()
    ]
    graph.metadata_props["winml.io.inputs"] = json.dumps(inputs)
    graph.metadata_props["winml.io.outputs"] = json.dumps(
        [{"name": v.name} for v in graph.graph.outputs]
    )
