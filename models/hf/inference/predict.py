"""From a text, a photo or a sound to the task's result, with the model's own processors."""

import functools
import os
import threading
import weakref
from pathlib import Path
from typing import Any

import numpy as np

from enginesmith.common.base import progress
from enginesmith.common.base.arrays import Arrays
from enginesmith.common.base.errors import InputError
from enginesmith.common.inputs.images import as_rgb
from enginesmith.common.vision.camera import Camera
from enginesmith.common.vision.preprocessing import Placement
from enginesmith.models.hf import frames, manifest, media
from enginesmith.models.hf.generation.writer import GenerationOptions, Writer
from enginesmith.models.hf.inference import readers
from enginesmith.models.hf.processors import Features, Processors
from enginesmith.models.hf.sizes import DEFAULTS
from enginesmith.models.hf.tasks import EMBEDDING, WITH_PAST, task_named
from enginesmith.models.pipeline.artifact import run_one, size_range
from enginesmith.runtime.model import Model


class Predictor:
    def __init__(self, model: Model) -> None:
        self._model = model
        self.facts, saved = manifest.opened(model)
        weakref.finalize(self, saved.cleanup)
        self._processors = {trust: Processors(saved.name, trust) for trust in (False, True)}
        self._lock = threading.Lock()  # A tokenizer changes its own settings at each call.
        if len(self.facts.reads) != 1:
            both = " and ".join(self.facts.reads)
            raise InputError(f"One kind of input can be fed, and this model reads {both}.")
        self.reads = self.facts.reads[0]  # "text", "images" or "audio"
        self.task, self._camera = task_named(self.facts.auto_class), Camera.of(model.contract)
        rules = self.facts.generation
        self._writer = Writer(model, self.facts.graph, rules) if rules else None

    def __call__(
        self,
        item: Any,
        trust_remote_code: bool = False,
        max_new_tokens: int | None = None,
        chat: bool = False,
        language: str | None = None,
    ) -> dict[str, Any]:
        """What `run hf` writes as JSON, with any arrays under `arrays`.

        A sound is a WAV file, or a mono array in -1..1 at the model's own rate.
        """
        job = self.job(item, trust_remote_code, GenerationOptions(max_new_tokens, chat, language))
        found = readers.read(self.task, job)
        return found.content | ({"arrays": found.arrays} if found.arrays else {})

    def job(self, item: Any, trust_remote_code: bool, options: GenerationOptions) -> readers.Job:
        if not self._writer and options != GenerationOptions():
            raise InputError(f"max_new_tokens, chat and language are for the tasks {WITH_PAST}.")
        if options.chat and self.reads != "text":
            raise InputError(f"chat is for a model that reads text, and this reads {self.reads}.")
        processors = self._processors[trust_remote_code]
        if self._camera:
            frame, at = self._camera.fed(item, frames.fit_for(self.task))
            shown = as_rgb(self._camera.decoded(frame) if isinstance(item, np.ndarray) else item)
            run = functools.partial(self._run_on_frame, at)
            return readers.Job(run, {frames.INPUT: frame[None]}, shown, self.facts, processors)
        pixels = as_rgb(item) if self.reads == "images" else None
        with self._lock:
            if pixels is not None:
                height, width = (self._fixed("pixel_values", axis) for axis in (2, 3))
                features = processors.image(pixels, (height, width) if height and width else None)
            elif self.reads == "text":
                features = self._text(item, processors, options)
            else:
                features = self._sound(item, processors)
        if "decoder_input_ids" in self._model.inputs:
            length = self._length("decoder_input_ids")
            features["decoder_input_ids"] = np.zeros((1, length), np.int64)
        write = None
        if self._writer:
            write = functools.partial(self._writer, self._writer.prompt(features, options))
        return readers.Job(self._run, features, pixels, self.facts, processors, write)

    def _text(self, text: Any, processors: Processors, options: GenerationOptions) -> Features:
        if not isinstance(text, str) or not text.strip():
            raise InputError(f"This model reads a text that is not empty, not {text!r:.40}.")
        text = media.well_formed(text)
        if self._writer:
            return dict(self._writer.tokenised(text, processors.tokenizer, options))
        text, longest = self.facts.wording(text.strip()), self.facts.wording.longest
        count = len(processors.tokenizer(text)["input_ids"])
        length = self._length("input_ids", count if EMBEDDING in self.facts.outputs else 0)
        if count > (kept := min(length, longest or length)):
            whose = "graph" if kept == length else "model"
            progress.note(f"A text of {count} tokens is cut to the {whose}'s {kept}.")
        return processors.text(text, length, kept)

    def _sound(self, sound: Any, processors: Processors) -> Features:
        rate = processors.audio_processor.sampling_rate
        if isinstance(sound, str | os.PathLike):
            sound = media.wave(Path(sound), rate)
        if not isinstance(sound, np.ndarray) or sound.ndim != 1 or sound.dtype.kind != "f":
            raise InputError("This model reads a WAV file, or a mono array of floats in -1..1.")
        length = self._fixed("input_values", 1)
        most = length or getattr(processors.audio_processor, "n_samples", len(sound))
        if (seconds := len(sound) / rate) > most / rate:
            problem = f"The sound lasts {seconds:.1f} s, and the graph takes {most / rate:g} s."
            if self._writer:
                raise InputError(f"{problem} Give it in pieces.")
            progress.note(f"{problem} The rest is cut off.")
        return processors.audio(sound, length)

    def _fixed(self, name: str, axis: int) -> int | None:
        first = (self._writer and self._writer.encoder) or self._model
        low, high = size_range(first, name, axis) if name in first.inputs else (0, 1)
        return low if low == high else None

    def _length(self, name: str, needed: int = 0) -> int:
        low, high = size_range(self._model, name, 1) if name in self._model.inputs else (1, 2**31)
        return min(max(needed or DEFAULTS["sequence_length"], low), high)

    def _run_on_frame(self, at: Placement, features: Arrays) -> Features:
        outputs = self._run(features)
        if "pred_boxes" in outputs:
            corners = at.in_photo(outputs["pred_boxes"])
            outputs["pred_boxes"] = frames.centred(corners, (0, 0, *at.photo[::-1]))
        return outputs

    def _run(self, features: Arrays) -> Features:
        results = run_one(self._model, features)
        return {own: results[name] for own, name in self.facts.outputs.items()}
