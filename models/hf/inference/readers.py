"""Turns each task's outputs into something a person reads."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from PIL import Image
from scipy.special import softmax

from enginesmith.common.base.arrays import Arrays, Runner
from enginesmith.common.vision import results
from enginesmith.common.vision.queries import THRESHOLD
from enginesmith.models.hf import detection
from enginesmith.models.hf.manifest import Manifest
from enginesmith.models.hf.processors import Features, Processors
from enginesmith.models.hf.tasks import EMBEDDING, Task

_TOP = 5
_NEW_TOKENS = 32
_NEEDED = {"span": {"start_logits", "end_logits"}, "boxes": detection.OUTPUTS}


@dataclass(frozen=True)
class Job:
    """One text, photo or sound, ready to run."""

    run: Runner  # It gives a batch, under the model's own names.
    features: Features
    pixels: np.ndarray | None
    facts: Manifest
    processors: Processors
    write: Callable[[], tuple[list[int], bool]] | None = None  # Generates with a cache

    @property
    def tokens(self) -> np.ndarray:
        """The input's tokens, without the padding."""
        tokens, mask = self.features["input_ids"][0], self.features.get("attention_mask")
        return tokens if mask is None else tokens[: mask.sum()]

    def outputs(self) -> Arrays:
        return {name: array[0] for name, array in self.run(self.features).items()}


@dataclass(frozen=True)
class Result:
    line: str  # For the screen
    content: dict[str, Any]  # Of the JSON file
    picture: Image.Image | None = None
    arrays: Arrays = field(default_factory=dict)  # Too large for JSON


def read(task: Task, job: Job) -> Result:
    if job.write:
        tokens, finished = job.write()
        text = job.processors.tokenizer.decode(tokens, skip_special_tokens=True)
        line = repr(text) + (f" (cut off after {len(tokens)} tokens)" if not finished else "")
        return Result(line, {"text": text, "tokens": tokens, "finished": finished})
    is_readable = _NEEDED.get(task.kind, {"logits"}) <= job.facts.outputs.keys()
    if task.kind in ("vectors", "map") or not is_readable:
        return _arrays(job, task)
    if task.kind == "token labels":
        return (_transcript if task.is_ctc else _entities if job.facts.labels else _masked)(job)
    readers = {"label": _labels, "span": _answer, "next token": _generated, "boxes": _boxes}
    return readers[task.kind](job)


def _ranked(logits: np.ndarray, name: Callable[[int], str]) -> Result:
    chances = softmax(logits.astype(np.float64)) if len(logits) > 1 else logits
    top = [{"label": name(i), "score": float(chances[i])} for i in np.argsort(-chances)[:_TOP]]
    return Result(", ".join(f"{e['label']} {e['score']:.3f}" for e in top), {"labels": top})


def _labels(job: Job) -> Result:
    return _ranked(job.outputs()["logits"], job.facts.labels.__getitem__)


def _masked(job: Job) -> Result:
    logits, tokenizer = job.outputs()["logits"], job.processors.tokenizer
    places = np.flatnonzero(job.tokens == tokenizer.mask_token_id)
    found = [_ranked(logits[place], lambda token: tokenizer.decode([token])) for place in places]
    line = "; ".join(each.line for each in found) or f"the text has no {tokenizer.mask_token}"
    return Result(line, {"masks": [each.content for each in found]})


def _entities(job: Job) -> Result:
    best = job.outputs()["logits"].argmax(axis=1)
    words = job.processors.tokenizer.convert_ids_to_tokens(job.tokens.tolist())
    tokens = [{"token": w, "label": job.facts.labels[i]} for w, i in zip(words, best, strict=False)]
    return Result(" ".join(f"{t['token']}/{t['label']}" for t in tokens), {"tokens": tokens})


def _transcript(job: Job) -> Result:
    text = job.processors.tokenizer.decode(job.outputs()["logits"].argmax(axis=1))
    return Result(text, {"text": text})


def _answer(job: Job) -> Result:
    outputs, count = job.outputs(), len(job.tokens)
    spans = np.outer(*(softmax(outputs[name][:count]) for name in ("start_logits", "end_logits")))
    start, end = np.unravel_index(np.triu(spans).argmax(), spans.shape)
    text = job.processors.tokenizer.decode(job.tokens[start : end + 1], skip_special_tokens=True)
    return Result(text, {"answer": text, "score": float(spans[start, end])})


def _generated(job: Job) -> Result:
    """Greedy decoding, a whole pass per token; later positions cannot affect earlier ones."""
    features = {name: array.copy() for name, array in job.features.items()}
    decoder = "decoder_input_ids" in features
    tokens = features["decoder_input_ids" if decoder else "input_ids"][0]
    start = end = 1 if decoder else len(job.tokens)
    if decoder:
        tokens[0] = job.facts.start_token
    written: list[int] = []
    while end <= len(tokens) and end - start < _NEW_TOKENS:
        token = int(job.run(features)["logits"][0, end - 1].argmax())
        if token in job.facts.stop_tokens:
            break
        written.append(token)
        tokens[end : end + 1] = token
        if not decoder and "attention_mask" in features:
            features["attention_mask"][0, end : end + 1] = 1
        end += 1
    text = job.processors.tokenizer.decode(written, skip_special_tokens=True)
    return Result(repr(text), {"text": text})


def _boxes(job: Job) -> Result:
    assert job.pixels is not None
    labels, size = job.facts.labels, job.pixels.shape[:2]
    found = next(detection.queries(job.run(job.features), len(labels), *size)).scoring(THRESHOLD)
    objects = [
        {"label": labels[label], "score": float(score), "box": box.round(1).tolist()}
        for label, score, box in zip(found.labels, found.scores, found.boxes, strict=True)
    ]
    line = ", ".join(map(results.caption, objects)) or "no objects"
    return Result(line, {"objects": objects}, results.drawn(job.pixels, found, labels.__getitem__))


def _arrays(job: Job, task: Task) -> Result:
    outputs = job.outputs()
    first = next(iter(outputs.values()))
    shapes = {name: list(array.shape) for name, array in outputs.items()}
    if task.kind == "map":
        plane = (first.argmax(axis=0) if first.ndim == 3 else first).astype(np.float64)
        shades = np.interp(plane, (plane.min(), plane.max()), (0, 255))
        picture, line = Image.fromarray(shades.astype(np.uint8)), "a map of {}x{}"
        return Result(line.format(*plane.shape), {"outputs": shapes}, picture, outputs)
    if EMBEDDING in outputs:
        vector, how = outputs[EMBEDDING], EMBEDDING
    elif "input_ids" in job.features and first.ndim == 2:
        vector, how = first[: len(job.tokens)].mean(axis=0), "the mean over the tokens"
    elif "pooler_output" in outputs:
        vector, how = outputs["pooler_output"].reshape(-1), "pooler_output"
    else:
        vector = first.mean(axis=(1, 2)) if first.ndim == 3 else np.atleast_2d(first).mean(axis=0)
        how = "the mean over the positions"
    head = ", ".join(f"{value:.3f}" for value in vector[:4])
    content = {"outputs": shapes, "vector": vector.tolist()}
    return Result(f"{len(vector)} numbers, {how}: {head}, ...", content, arrays=outputs)
