"""Real samples for a model, from its `forward` signature and its own processors."""

import inspect
import math
import zlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch

from enginesmith.common.base import progress
from enginesmith.common.base.arrays import Arrays, Sample
from enginesmith.common.base.errors import InputError
from enginesmith.common.export.vision import in_batches
from enginesmith.common.inputs.samples import read_samples, reshaped, spooled
from enginesmith.models.hf import media, sizes
from enginesmith.models.hf.processors import Features, Processors
from enginesmith.models.hf.settings import HfSettings, InputSpec
from enginesmith.models.hf.tasks import Task

_MOST_ELEMENTS = 2**28  # Of one input: a gigabyte of float32
_SQUARE = np.zeros((64, 64, 3), np.float32)


@dataclass(frozen=True)
class Sources:
    """The user's own material. What is left empty comes from the bundled set."""

    texts: Sequence[str] = ()
    images: Sequence[Path] = ()
    audio: Sequence[Path] = ()
    samples: Sequence[Path] = ()


def modalities(model: Any) -> list[str]:
    """What the model reads, in the words of the flags."""
    takes, main = inspect.signature(model.forward).parameters, model.main_input_name
    if main in ("input_features", "input_values"):
        return ["audio"]
    if main == "pixel_values" or "input_ids" not in takes:
        return ["images"]
    return ["text", "images"] if "pixel_values" in takes else ["text"]


def require_readable(model: Any, sources: Sources) -> None:
    given = {"text": sources.texts, "images": sources.images, "audio": sources.audio}
    for flag, material in given.items():
        if material and (sources.samples or flag not in modalities(model)):
            reads = "--samples is given" if sources.samples else f"it reads {modalities(model)[0]}"
            raise InputError(f"--{flag} cannot be used for this model: {reads}.")


def make_samples(
    model: Any, task: Task, processors: Processors, settings: HfSettings, sources: Sources
) -> list[Sample]:
    takes, asked = list(inspect.signature(model.forward).parameters), sizes.asked_sizes(settings)
    require_readable(model, sources)
    if sources.samples:
        if settings.sizes:
            raise InputError("--samples already gives every size; leave out the shape config.")
        samples = read_samples(sources.samples, None)
    else:
        each = singles(model, task, processors, asked, sources)
        samples = in_batches(each, asked.get("batch_size", 1))
        used = {axis for name in samples[0].inputs for axis in sizes.AXES.get(name, ())}
        if unused := settings.sizes.keys() - used - {"batch_size"}:
            inputs = ", ".join(samples[0].inputs)
            raise InputError(f"The shape config sets {min(unused)}, which none of {inputs} has.")
    for name in (*samples[0].inputs, *settings.inputs):
        if name not in takes:
            raise InputError(f"The model takes no input {name!r}. It takes {', '.join(takes)}.")
    if "input_ids" in samples[0].inputs:
        length = samples[0].inputs["input_ids"].shape[-1]
        sizes.token_length(model, "sequence_length", {"sequence_length": length})
    return spooled(_patched(sample, settings.inputs) for sample in samples)


def singles(
    model: Any, task: Task, processors: Processors, asked: Mapping[str, int], sources: Sources
) -> list[Sample]:
    """Batches of one, whose inputs are in the order of the model's signature."""
    columns: list[Iterable[tuple[str, Features]]] = []
    if "text" in modalities(model):
        length = sizes.token_length(model, "sequence_length", asked)
        _require_small(asked.get("batch_size", 1), length, length)
        texts = media.texts(sources.texts, pairs=task.kind == "span")
        columns.append([(f"text {i}", processors.text(t, length)) for i, t in enumerate(texts)])
    if "images" in modalities(model):
        height, width = processors.image(_SQUARE)["pixel_values"].shape[-2:]
        size = asked.get("height", height), asked.get("width", width)
        _require_small(asked.get("batch_size", 1), 3, *size)
        columns.append((n, processors.image(p, size)) for n, p in media.photos(sources.images))
    if "audio" in modalities(model):
        # Whisper's processor pads to the 30 seconds that its model needs; the others do not pad.
        pads = hasattr(processors.audio_processor, "n_samples")
        count = None if pads else (sizes.DEFAULTS | dict(asked))["audio_sequence_length"]
        waves = media.sounds(sources.audio, processors.audio_processor.sampling_rate)
        columns.append([(name, processors.audio(wave, count)) for name, wave in waves])
    takes = inspect.signature(model.forward).parameters

    def sample(name: str, *parts: Arrays) -> Sample:
        return Sample(name, {n: part[n] for n in takes for part in parts if n in part})

    rows = zip(*columns, strict=False)
    found = spooled(sample(row[0][0], *(features for _, features in row)) for row in rows)
    if "decoder_input_ids" not in takes or task.kind not in ("next token", "vectors"):
        return found
    length = sizes.token_length(model, "decoder_sequence_length", asked)
    return spooled(
        sample(one.name, one.inputs, {"decoder_input_ids": _decoded(model, one.inputs, length)})
        for one in progress.track(found, "Letting the decoder write its own samples")
    )


def _decoded(model: Any, features: Arrays, length: int) -> np.ndarray:
    """The model's own greedy continuation, which is what its decoder reads in use."""
    inputs = {name: torch.tensor(array) for name, array in features.items()}
    tokens = torch.tensor([[start_token(model)]])
    with torch.no_grad():
        encoded = model.get_encoder()(**inputs)
        mask = {name: value for name, value in inputs.items() if name == "attention_mask"}
        while tokens.shape[1] < length:
            result = model(
                encoder_outputs=encoded, decoder_input_ids=tokens, use_cache=False, **mask
            )
            # A model with no head predicts nothing, so it gets common tokens.
            best = result.logits[0, -1].argmax() if "logits" in result else tokens.shape[1] + 100
            tokens = torch.cat([tokens, torch.tensor([[best]])], dim=1)
    return tokens.numpy()


def start_token(model: Any) -> int:
    inner = getattr(model.config, "decoder", None)
    configs = getattr(model, "generation_config", None), model.config, inner
    names = ("decoder_start_token_id", "bos_token_id", "pad_token_id")
    found = (getattr(config, name, None) for name in names for config in configs)
    return next((token for token in found if isinstance(token, int)), 0)


def _patched(sample: Sample, specs: Mapping[str, InputSpec]) -> Sample:
    inputs = dict(sample.inputs)
    for name, spec in specs.items():
        like = inputs.get(name, next(iter(inputs.values())))
        if name not in inputs and spec.shape is None:
            raise InputError(f"The further input {name!r} needs a shape.")
        if name in inputs and spec.shape is not None and len(spec.shape) != like.ndim:
            raise InputError(f"{name!r} has {like.ndim} axes, and its spec has {len(spec.shape)}.")
        sides = enumerate(like.shape if spec.shape is None else spec.shape)
        shape = [n if isinstance(n, int) else (*like.shape, *[2] * i)[i] for i, n in sides]
        _require_small(*shape)
        if name not in inputs:
            inputs[name] = _invented(name, shape, spec)
        elif tuple(shape) != like.shape:
            inputs[name] = reshaped(sample, {name: shape}).inputs[name]
        if spec.dtype:
            narrowed = inputs[name].astype(spec.dtype)
            if not np.array_equal(narrowed, inputs[name]):
                raise InputError(f"The values of {name!r} do not fit the type {spec.dtype}.")
            inputs[name] = narrowed
    return Sample(sample.name, inputs)


def _invented(name: str, shape: Sequence[int], spec: InputSpec) -> np.ndarray:
    """Values for an input that no processor makes."""
    dtype = np.dtype(spec.dtype or ("int64" if name.endswith(("_ids", "_mask")) else "float32"))
    noise = np.random.default_rng(zlib.crc32(name.encode()))
    if spec.value_range:
        return noise.uniform(*spec.value_range, shape).astype(dtype)
    if name.endswith("position_ids"):
        return np.broadcast_to(np.arange(shape[-1]), shape).astype(dtype)
    if name.endswith("mask") or dtype.kind != "f":
        return np.full(shape, name.endswith("mask"), dtype)
    progress.note(f"No processor makes {name!r}, so it is noise. --samples gives real values.")
    return noise.standard_normal(shape).astype(dtype)


def _require_small(*shape: int) -> None:
    if math.prod(shape) > _MOST_ELEMENTS:
        raise InputError(
            f"These sizes need a tensor of {'x'.join(map(str, shape))}, and the limit is "
            f"{_MOST_ELEMENTS:,} elements."
        )
