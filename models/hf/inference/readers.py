"""Turns each task's outputs into something a person reads."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from PIL import Image
from scipy.special import softmax

from enginesmith.common.gates import detections
from enginesmith.models.hf.inference.overlay import overlay
from enginesmith.models.hf.manifest import Manifest
from enginesmith.models.hf.metrics import SCORE_THRESHOLD
from enginesmith.models.hf.processors import Features, Processors
from enginesmith.models.hf.tasks import EMBEDDING, Task

Result = tuple[str, dict[str, Any]]  # A line for the screen, and the content of the JSON file
_TOP = 5
_NEW_TOKENS = 32


@dataclass(frozen=True)
class Job:
    run: Callable[[Features], Features]
    features: Features
    pixels: np.ndarray | None
    facts: Manifest
    processors: Processors
    write: Callable[[], tuple[list[int], bool]] | None  # Generates with a cache
    arrays: dict[str, np.ndarray] = field(default_factory=dict)  # Results too large for JSON
    pictures: list[Image.Image] = field(default_factory=list)

    @property
    def tokens(self) -> np.ndarray:
        """The input's tokens, without the padding."""
        tokens = self.features["input_ids"][0]
        return (
            tokens[: self.features["attention_mask"].sum()]
            if "attention_mask" in self.features
            else tokens
        )


def read(task: Task, job: Job) -> Result:
    if job.write:
        tokens, finished = job.write()
        text = job.processors.tokenizer.decode(tokens, skip_special_tokens=True)
        line = repr(text) + (f" (cut off after {len(tokens)} tokens)" if not finished else "")
        return line, {"text": text, "tokens": tokens, "finished": finished}
    needs = {"span": {"start_logits", "end_logits"}, "boxes": {"logits", "pred_boxes"}}
    if (
        task.kind in ("vectors", "map")
        or not needs.get(task.kind, {"logits"}) <= job.facts.outputs.keys()
    ):
        return _arrays(job, task)
    if task.kind == "token labels":
        return (_transcript if task.is_ctc else _entities if job.facts.labels else _masked)(job)
    readers = {"label": _labels, "span": _answer, "next token": _generated, "boxes": _boxes}
    return readers[task.kind](job)


def _ranked(logits: np.ndarray, name: Callable[[int], str]) -> Result:
    chances = softmax(logits.astype(np.float64)) if len(logits) > 1 else logits
    top = [{"label": name(i), "score": float(chances[i])} for i in np.argsort(-chances)[:_TOP]]
    return ", ".join(f"{entry['label']} {entry['score']:.3f}" for entry in top), {"labels": top}


def _labels(job: Job) -> Result:
    return _ranked(job.run(job.features)["logits"], job.facts.labels.__getitem__)


def _masked(job: Job) -> Result:
    logits, tokenizer = job.run(job.features)["logits"], job.processors.tokenizer
    places = np.flatnonzero(job.tokens == tokenizer.mask_token_id)
    found = [_ranked(logits[place], lambda token: tokenizer.decode([token])) for place in places]
    line = "; ".join(line for line, _ in found) or f"the text has no {tokenizer.mask_token}"
    return line, {"masks": [result for _, result in found]}


def _entities(job: Job) -> Result:
    best = job.run(job.features)["logits"].argmax(axis=1)
    words = job.processors.tokenizer.convert_ids_to_tokens(job.tokens.tolist())
    tokens = [{"token": w, "label": job.facts.labels[i]} for w, i in zip(words, best, strict=False)]
    return " ".join(f"{t['token']}/{t['label']}" for t in tokens), {"tokens": tokens}


def _transcript(job: Job) -> Result:
    text = job.processors.tokenizer.decode(job.run(job.features)["logits"].argmax(axis=1))
    return text, {"text": text}


def _answer(job: Job) -> Result:
    outputs, count = job.run(job.features), len(job.tokens)
    spans = np.outer(
        softmax(outputs["start_logits"][:count]), softmax(outputs["end_logits"][:count])
    )
    start, end = np.unravel_index(np.triu(spans).argmax(), spans.shape)
    text = job.processors.tokenizer.decode(job.tokens[start : end + 1], skip_special_tokens=True)
    return text, {"answer": text, "score": float(spans[start, end])}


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
        token = int(job.run(features)["logits"][end - 1].argmax())
        if token in job.facts.stop_tokens:
            break
        written.append(token)
        tokens[end : end + 1] = token
        if not decoder and "attention_mask" in features:
            features["attention_mask"][0, end : end + 1] = 1
        end += 1
    text = job.processors.tokenizer.decode(written, skip_special_tokens=True)
    return repr(text), {"text": text}


def _boxes(job: Job) -> Result:
    assert job.pixels is not None
    outputs, labels = job.run(job.features), job.facts.labels
    background = outputs["logits"].shape[1] > len(labels)
    height, width = job.pixels.shape[:2]
    found = detections.decode(outputs["logits"], outputs["pred_boxes"], height, width, background)
    kept = [q for q in np.argsort(-found.scores) if found.scores[q] >= SCORE_THRESHOLD]
    objects = [
        {
            "label": labels[found.labels[q]],
            "score": float(found.scores[q]),
            "box": found.boxes[q].round(1).tolist(),
        }
        for q in kept
    ]
    captions = [f"{labels[found.labels[q]]} {found.scores[q]:.2f}" for q in kept]
    job.pictures.append(overlay(job.pixels, found, dict(enumerate(labels))))
    return ", ".join(captions) or "no objects", {"objects": objects}


def _arrays(job: Job, task: Task) -> Result:
    outputs = job.run(job.features)
    job.arrays.update(outputs)
    first = next(iter(outputs.values()))
    shapes = {name: list(array.shape) for name, array in outputs.items()}
    if task.kind == "map":
        plane = (first.argmax(axis=0) if first.ndim == 3 else first).astype(np.float64)
        shades = np.interp(plane, (plane.min(), plane.max()), (0, 255))
        job.pictures.append(Image.fromarray(shades.astype(np.uint8)))
        return f"a map of {plane.shape[0]}x{plane.shape[1]}", {"outputs": shapes}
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
    return f"{len(vector)} numbers, {how}: {head}, ...", {
        "outputs": shapes,
        "vector": vector.tolist(),
    }
