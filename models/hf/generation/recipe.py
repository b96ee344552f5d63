"""A generating model as a decoder with a cache, after an encoder if it has one."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from torch import nn

from enginesmith.common.base.arrays import Arrays, Sample, TensorSpec
from enginesmith.common.base.errors import InputError
from enginesmith.common.export.recipe import Axis, Recipe
from enginesmith.common.export.recipe_set import RecipeSet
from enginesmith.common.inputs.pretrained import lacking_error
from enginesmith.common.inputs.samples import spooled
from enginesmith.common.runners.pytorch import PyTorch, tensors
from enginesmith.models.hf import manifest
from enginesmith.models.hf.checkpoint import Checkpoint
from enginesmith.models.hf.generation import lengths, modules, samples
from enginesmith.models.hf.generation.chain import chain_of
from enginesmith.models.hf.generation.reference import Reference
from enginesmith.models.hf.generation.steps import encoded
from enginesmith.models.hf.generation.tensors import (
    BATCH,
    PAST,
    PRESENT,
    SOURCE,
    SOURCE_MASK,
    Names,
    cache_names,
)
from enginesmith.models.hf.inputs import Sources, modalities, require_readable, singles
from enginesmith.models.hf.kind import KIND
from enginesmith.models.hf.processors import Processors
from enginesmith.models.hf.settings import HfSettings
from enginesmith.models.hf.tasks import Task
from enginesmith.models.hf.winml.annotation import Annotation, value_ranges
from enginesmith.models.hf.winml.hierarchy import watched
from enginesmith.models.pipeline.built_in import judged_as

_BATCH_TRIED = 4


def generation_recipe(
    checkpoint: Checkpoint, task: Task, settings: HfSettings, sources: Sources
) -> RecipeSet:
    _refuse_idle(task, settings, sources)
    modules.require_plain_cache(checkpoint.config, task.auto_class == "AutoModelForCausalLM")
    (model, missing), processors = checkpoint.load(task), checkpoint.processors()
    follows, reads = bool(model.config.is_encoder_decoder), modalities(model)[:1]
    names, axes = Names.of(follows), lengths.ranges(model, settings)
    prompts = _prompts(model, task, processors, settings, sources, axes)
    shapes = modules.cache_shapes(model, tensors(prompts[0].inputs))
    processors.tokenizer  # noqa: B018 - Its absence is better known now.
    saved = manifest.processor_files(model, processors, reads, writes=True)
    layers = len(shapes) // 2
    encoder, decoder = modules.Encoder(model, layers), modules.Decoder(model, layers)
    runners = {"encoder": PyTorch(encoder), "decoder": PyTorch(decoder)}
    fixed = encoded(runners["encoder"], prompts[0].inputs) if follows else {}
    takes = _decoder_inputs(decoder, names, shapes, fixed)

    reference = Reference(model, prompts[0].inputs)
    if missing and np.isnan(reference(prompts[0].name, prompts[0].inputs, 1).logits).any():
        raise lacking_error(settings.model, missing)
    batch = min(axes[BATCH].largest, _BATCH_TRIED)
    found = samples.generations(reference, prompts, batch, axes[names.whole].largest)
    calls = spooled(samples.Calls(runners, takes, axes[names.new].largest).of(found, prompts))

    rules, identity = reference.rules, checkpoint.identity(model, settings)
    facts = manifest.Manifest(task.auto_class, reads, {}, [], 0, [*rules.stops], generation=rules)

    def graph(name: str, module: nn.Module, given: Sequence[Sample]) -> Recipe:
        first, run = given[0].inputs, PyTorch(module)
        outputs, is_encoder = run(first), name == "encoder"
        own = {n: _axes_of(n, axes, names, is_encoder) for n in (*first, *outputs)}
        stated = {
            n: {i: own[n][i].name if i in own[n] else side for i, side in enumerate(array.shape)}
            for n, array in outputs.items()
        }
        tags = watched(model, lambda: run(first), settings.torch_modules)
        return Recipe(
            name=name or "decoder",
            **judged_as(KIND, {"generates": name}),
            module=module,
            samples=given,
            outputs=list(outputs),
            dynamic_axes={n: own[n] for n in first},
            opset=settings.opset,
            exporter="dynamo" if settings.dynamo else "torchscript",
            optimize=settings.fold_constants,
            side_files=manifest.files(dataclasses.replace(facts, graph=name)),
            annotate=Annotation(settings, tags, missing, value_ranges(model.config, given), stated),
            identity=identity,
            carried=[n for n in own if n.startswith((PAST, PRESENT))],
        )

    graphs = {}
    if follows:
        batches = found[1:2] if SOURCE in axes else ()
        padded = [Sample(g.name, g.features) for g in batches if len(g.tokens) > 1]
        graphs["encoder"] = graph("encoder", encoder, [prompts[0], *padded, *prompts[1:]])
    last = "decoder" if follows else ""
    graphs[last] = graph(last, decoder, calls)
    chain, notes = chain_of(found, rules, takes), _notes(task, decoder, missing, reference.left_out)
    return RecipeSet("hf", graphs, chain, checkpoint.origin, notes, saved, checkpoint.title)


def _refuse_idle(task: Task, settings: HfSettings, sources: Sources) -> None:
    given = {
        "--samples": sources.samples,
        "--input-specs or input_tensors": settings.inputs,
        "output_tensors": settings.outputs,
        "dynamic_axes": settings.dynamic_axes,
        "--with-report": settings.with_report,
    }
    if flags := [flag for flag, value in given.items() if value]:
        raise InputError(f"{flags[0]} is not for {task.name}, whose graphs and tensors are fixed.")
    if stated := settings.sizes.keys() & {"sequence_length", "decoder_sequence_length"}:
        raise InputError(f"{task.name} has no fixed {min(stated)}. --max-length sets its range.")


def _prompts(
    model: Any,
    task: Task,
    processors: Processors,
    settings: HfSettings,
    sources: Sources,
    axes: Mapping[str, Axis],
) -> list[Sample]:
    require_readable(model, sources)
    if model.main_input_name != "input_ids":
        return singles(model, task, processors, settings.sizes, sources)
    if SOURCE in axes:
        return samples.text_prompts(sources.texts, processors, axes[SOURCE].largest)
    names = Names.of(has_encoder=False)
    most = min(axes[names.new].largest, axes[names.whole].largest - 1)
    return samples.text_prompts(sources.texts, processors, most)


def _decoder_inputs(
    decoder: modules.Decoder, names: Names, shapes: Sequence[tuple[int, ...]], fixed: Arrays
) -> dict[str, TensorSpec]:
    whole, floats = TensorSpec(np.dtype(np.int64), None), np.dtype(np.float32)
    positions = ["position_ids"] if decoder.takes_positions else []
    takes = dict.fromkeys(["input_ids", names.mask, *positions], whole)
    own = zip(cache_names(PAST, len(shapes) // 2, names.own), shapes, strict=True)
    takes |= {name: TensorSpec(floats, shape) for name, shape in own}
    return takes | {name: TensorSpec(array.dtype, None) for name, array in fixed.items()}


def _axes_of(
    tensor: str, axes: Mapping[str, Axis], names: Names, is_encoder: bool
) -> dict[int, Axis]:
    """Only a text's encoder has a dynamic length."""
    if is_encoder or ".encoder." in tensor or tensor == SOURCE_MASK:
        along = SOURCE
    elif tensor == names.mask or tensor.startswith(PRESENT):
        along = names.whole
    else:
        along = names.past if tensor.startswith(PAST) else names.new
    index = 2 if tensor.startswith((PAST, PRESENT)) else 1
    return {0: axes[BATCH]} | ({index: axes[along]} if along in axes else {})


def _notes(
    task: Task, decoder: modules.Decoder, missing: Sequence[str], left_out: Sequence[str]
) -> list[str]:
    notes = [f"Task: {task.name}, as {type(decoder.model).__name__}."]
    if missing:
        notes.append(f"Not in the checkpoint, and not exported: {', '.join(missing)}.")
    if left_out:
        notes.append(f"The gates and predict decode greedily, without its {', '.join(left_out)}.")
    if not decoder.takes_positions and not decoder.model.config.is_encoder_decoder:
        notes.append("It takes no position_ids, so left padding acts as it does in PyTorch.")
    return [
        *notes,
        "These files suit one stream or a small batch. To serve many, use TensorRT-LLM.",
    ]
