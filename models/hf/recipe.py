"""Any Hugging Face model as a recipe."""

import contextlib
import dataclasses
from typing import Any

import numpy as np
from PIL import Image

from enginesmith.common.base.errors import EnginesmithError, InputError
from enginesmith.common.export.recipe import Recipe
from enginesmith.common.export.recipe_set import RecipeSet
from enginesmith.common.gates.metrics import Comparison
from enginesmith.common.runners.pytorch import PyTorch
from enginesmith.models.hf import detection, manifest, media, sizes
from enginesmith.models.hf.camera import CameraExport
from enginesmith.models.hf.checkpoint import Checkpoint
from enginesmith.models.hf.embeddings import sentences
from enginesmith.models.hf.frames import BOXES
from enginesmith.models.hf.generation.recipe import generation_recipe
from enginesmith.models.hf.inputs import Sources, make_samples, modalities, start_token
from enginesmith.models.hf.kind import KIND
from enginesmith.models.hf.manifest import Manifest, TextPreprocessing
from enginesmith.models.hf.metrics import TaskMetrics
from enginesmith.models.hf.settings import HfSettings
from enginesmith.models.hf.tasks import EMBEDDING, SENTENCES, WITH_PAST, Task, choose_task
from enginesmith.models.hf.winml.annotation import Annotation, value_ranges
from enginesmith.models.hf.winml.hierarchy import tree_lines, watched
from enginesmith.models.hf.winml.htp_report import HtpReport
from enginesmith.models.hf.wrapper import TaskModel, settle_outputs
from enginesmith.models.pipeline.built_in import judged_as


def hf_recipe(settings: HfSettings, sources: Sources | None = None) -> Recipe:
    """For a task that is one pass through one graph."""
    if isinstance(recipe := recipe_or_set(settings, sources or Sources()), RecipeSet):
        raise InputError(f"The task {settings.task} is not one pass.")
    return recipe


def recipe_or_set(settings: HfSettings, sources: Sources) -> Recipe | RecipeSet:
    checkpoint = Checkpoint.of(settings)
    task = choose_task(checkpoint.config, settings.task, settings.model)
    if task.kind == "generation":
        if settings.camera:
            raise InputError(f"--camera is for one pass over a photo, and {task.name} is not that.")
        return generation_recipe(checkpoint, task, settings, sources)
    if settings.max_length is not None:
        raise InputError(f"--max-length is for the tasks that end in {WITH_PAST}.")
    return _one_pass(checkpoint, task, settings, sources)


def _one_pass(checkpoint: Checkpoint, task: Task, settings: HfSettings, sources: Sources) -> Recipe:
    config, is_sentences = checkpoint.config, task.name == SENTENCES
    head, preprocessing, said = (
        sentences.read_head(checkpoint) if is_sentences else (None, TextPreprocessing(), [])
    )
    (model, missing), processors = checkpoint.load(task), checkpoint.processors()
    if is_sentences and modalities(model) != ["text"]:
        raise InputError(f"{SENTENCES} is for text, and this model reads {modalities(model)[-1]}.")
    if is_sentences and not sources.samples:
        texts = list(map(preprocessing, media.texts(sources.texts)))
        sources = dataclasses.replace(sources, texts=texts)
    given = model, task, processors, settings, sources
    camera = CameraExport(*given) if settings.camera else None
    samples = camera.samples() if camera else make_samples(*given)
    first, wrapper = samples[0].inputs, TaskModel(model, task, head)
    names = settle_outputs(wrapper, samples[0], missing, settings.outputs, settings.model)
    names |= {"pred_boxes": BOXES} if camera and "pred_boxes" in names else {}
    if unknown := settings.dynamic_axes.keys() - first.keys() - set(names.values()):
        tensors = ", ".join([*first, *names.values()])
        raise InputError(f"dynamic_axes names {min(unknown)!r}, and the tensors are {tensors}.")
    run, labels = PyTorch(wrapper), _labels(config, task)
    hierarchy = watched(model, lambda: run(first), settings.torch_modules)
    results = (run(sample.inputs) for sample in samples)
    metrics, seen = TaskMetrics(task, config.num_labels, names).as_the_samples_show(results)

    notes = [f"Task: {task.name}, as {type(model).__name__}.", *said]
    notes += [*_pointers(checkpoint, task), *seen]
    notes += [f"Not in the checkpoint, and not exported: {', '.join(missing)}."] if missing else []
    notes += ["\n".join(tree_lines(hierarchy.levels[0]))] if settings.with_report else []
    ranges = value_ranges(config, camera.frames if camera else samples)
    annotation = Annotation(settings, hierarchy, missing, ranges, settings.dynamic_axes)
    report = HtpReport(model, task.name, annotation, first)

    def pictures(c: Comparison) -> dict[str, Image.Image]:
        return detection.pictures(labels, metrics.in_own_names(c))

    reads, stops = modalities(model), _stop_tokens(model)
    facts = Manifest(
        task.auto_class, reads, names, labels, start_token(model), stops, preprocessing
    )
    writes = task.kind == "next token" or task.is_ctc
    saved = manifest.processor_files(model, processors, reads, writes)
    # A clean graph's tags are known only to the run that exports it.
    resumes = settings.tags or not settings.with_report
    recipe = Recipe(
        name="hf",
        **judged_as(KIND, metrics.settings),
        title=checkpoint.title,
        module=wrapper,
        samples=samples,
        outputs=list(names.values()),
        dynamic_axes=sizes.dynamic_axes(settings, model, first),
        opset=settings.opset,
        exporter="dynamo" if settings.dynamo else "torchscript",
        optimize=settings.fold_constants,
        origin=checkpoint.origin,
        identity=checkpoint.identity(wrapper, settings) if resumes else None,
        notes=notes,
        side_files=manifest.files(facts) | saved,
        annotate=annotation,
        pictures=pictures if metrics.detects else None,
        describe=report if settings.with_report else None,
    )
    return camera.applied(recipe) if camera else recipe


def _pointers(checkpoint: Checkpoint, task: Task) -> list[str]:
    """To the task that a service is more likely to need."""
    if task.kind == "next token":
        return [
            "The graph is one forward pass with no key-value cache: it gives the next token's "
            f"logits at every position. To generate, use -t {task.name}{WITH_PAST}."
        ]
    with contextlib.suppress(EnginesmithError):  # This export needs nothing from that file.
        if task.name == "feature-extraction" and checkpoint.file(sentences.MODULES):
            return [
                "The graph gives a vector for each token, with no pooling. For this checkpoint's "
                f"own {EMBEDDING}, use -t {SENTENCES}."
            ]
    return []


def _stop_tokens(model: Any) -> list[int]:
    stops = getattr(getattr(model, "generation_config", None), "eos_token_id", None)
    return [] if stops is None else np.ravel(stops).tolist()


def _labels(config: Any, task: Task) -> list[str]:
    has_none = task.is_ctc or task.name in ("fill-mask", "depth-estimation")
    if has_none or task.kind in ("vectors", "span", "next token"):
        return []
    return [str(config.id2label.get(index, index)) for index in range(config.num_labels)]
