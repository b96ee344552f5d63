"""The relative error, and each task's own unit. Padding is not judged."""

import dataclasses
import functools
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from enginesmith.common.base.arrays import Runner, Sample
from enginesmith.common.gates import detections
from enginesmith.common.gates.budgets import EIGHT_BIT_BUDGET, EXPORT_BUDGET, FP16_BUDGET
from enginesmith.common.gates.metrics import Comparison, Metric, metrics_of, worst_output
from enginesmith.models.hf.embeddings import neighbours
from enginesmith.models.hf.tasks import EMBEDDING, Task

SCORE_THRESHOLD = 0.5
_BEST_QUERIES = 10
TIE = 0.05  # Logits this close are chances within 5 % of each other; either may win.
# Eight bits move a logit by about a tenth, so a lead of odds under 3 to 2 may be lost.
WIDE_TIE = 0.4
# Vectors are compared by their angle. These are both 8 degrees; unrelated ones are 60 apart.
_VECTOR_ERROR, _VECTOR_DISTANCE = 0.14, 0.01
_BOX_PX = 8  # A hundredth of a detector's usual 800 px
_PER_TOKEN = {"last_hidden_state", "logits", "start_logits", "end_logits"}


class TaskMetrics:
    """`names` maps the model's output names to the graph's."""

    def __init__(self, task: Task, classes: int, names: Mapping[str, str]) -> None:
        self._task, self._classes, self._names = task, classes, names
        self.detects = task.kind == "boxes" and {"logits", "pred_boxes"} <= names.keys()
        self._at_least = 0
        self._index: np.ndarray | None = None

    @property
    def settings(self) -> dict[str, Any]:
        """All that `from_settings` needs, as plain data and arrays."""
        plain: dict[str, Any] = {"task": dataclasses.asdict(self._task), "classes": self._classes}
        plain |= {"names": dict(self._names), "at_least": self._at_least}
        return plain | ({} if self._index is None else {"index": self._index})

    @classmethod
    def from_settings(cls, settings: Mapping[str, Any]) -> "TaskMetrics":
        made = cls(Task(**settings["task"]), settings["classes"], settings["names"])
        made._at_least, made._index = settings["at_least"], settings.get("index")
        return made

    def for_onnx(self) -> list[Metric]:
        limits = {"error": (EXPORT_BUDGET, "")} | self._own_limits(0.01)
        own = metrics_of(functools.partial(self._figures, "error"), limits, "onnx_")
        return own + self._neighbours("onnx", "onnx_")

    def for_fp16(self) -> list[Metric]:
        if not self.detects:
            limits = {"fp16_error": (FP16_BUDGET, "")} | self._own_limits(1)
            own = metrics_of(functools.partial(self._figures, "fp16_error"), limits)
            return own + self._neighbours("fp16")
        # The queries that find nothing are a detector's padding, so their error is only reported.
        limits = {"objects_error": (FP16_BUDGET, ""), "all_queries_error": (math.inf, "")}
        limits["faint_changed"] = (5, "%")
        figures = functools.partial(self._figures, "all_queries_error")
        return metrics_of(figures, limits | self._own_limits(1))

    def for_8_bits(self) -> list[Metric]:
        error, own = "quantized_error", self._own_limits(1)
        limits = {error: (_VECTOR_ERROR if "cosine_distance" in own else EIGHT_BIT_BUDGET, "")}
        if self.detects:
            error = "all_queries_error"
            limits = {"objects_error": (EIGHT_BIT_BUDGET, ""), error: (math.inf, "")}
            limits["faint_changed"] = (10, "%")
        wider = {"box_px": _BOX_PX, "cosine_distance": _VECTOR_DISTANCE}
        limits |= {name: (wider.get(name, limit), unit) for name, (limit, unit) in own.items()}
        found = metrics_of(functools.partial(self._figures, error, tie=WIDE_TIE), limits)
        return found + self._neighbours("8 bits")

    def index_sentences(self, run: Runner, samples: Sequence[Sample]) -> list[str]:
        """Makes the samples the neighbours whose order is judged. Returns notes."""
        if EMBEDDING not in self._names:
            return []
        self._index = np.concatenate([run(sample.inputs)[EMBEDDING] for sample in samples])
        unjudged = [kind for kind in neighbours.TIES if not self._neighbours(kind)]
        note = "The samples are too few or too alike to judge the order of neighbours"
        return [f"{note} in {' and '.join(unjudged)}."] if unjudged else []

    def _neighbours(self, kind: str, prefix: str = "") -> list[Metric]:
        tie, name = neighbours.TIES[kind], f"{prefix}neighbours_swapped"
        if self._index is None or not neighbours.has_an_order(self._index, tie):
            return []
        return [neighbours.neighbours_swapped(name, self._index, self._names[EMBEDDING], tie)]

    def look_for_objects(self, run: Runner, samples: Sequence[Sample]) -> list[str]:
        """If a detector finds nothing on any sample, its best queries are judged. Returns notes."""
        for sample in samples if self.detects else ():
            outputs = dict(zip(self._names.values(), run(sample.inputs).values(), strict=True))
            if any(
                len(m.ours) for m in self._matchings(Comparison(sample.inputs, outputs, outputs))
            ):
                return []
        self._at_least = _BEST_QUERIES
        note = f"No sample shows an object, so the {_BEST_QUERIES} best queries are judged."
        return [note] if self.detects else []

    def _own_limits(self, scale: float) -> dict[str, tuple[float, str]]:
        kind = self._task.kind
        if self.detects:
            return {"boxes_changed": (0, "%"), "box_px": (4 * scale, "px")}
        if kind == "vectors":
            return {"cosine_distance": (1e-3 * scale, "")}
        if not any(name.endswith("logits") for name in self._names):
            return {}
        if kind in ("label", "span"):
            return {"top1_disagreement": (0, "%")}
        return {f"{'pixel' if kind == 'map' else 'token'}_disagreement": (scale, "%")}

    def _figures(self, error: str, c: Comparison, tie: float = TIE) -> dict[str, float]:
        figures = {error: self._error(c, every_query=True)}
        if self.detects:
            figures["objects_error"] = self._error(c, every_query=False)
            matchings, allowed = (
                list(self._matchings(c)),
                (4, 0.1) if tie == TIE else (_BOX_PX, 0.4),
            )
            figures["faint_changed"] = max(m.faint.changed_percent(*allowed) for m in matchings)
            each = [(100 * m.changed_share, m.box_error) for m in matchings]
            return figures | dict(zip(self._own_limits(1), np.fmax.reduce(each), strict=True))
        own = functools.partial(self._disagreement, tie=tie)
        if self._task.kind == "vectors":
            own = functools.partial(self._cosine_distance)
        return figures | {name: own(c) for name in self._own_limits(1)}

    def _real(self, c: Comparison) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
        """Each output on both sides, without the rows that padding produced."""
        mask = c.inputs.get("attention_mask") if "input_ids" in c.inputs else None
        encoder_only = "decoder_input_ids" not in c.inputs and self._task.kind != "label"
        for own, name in self._names.items():
            expected, found = c.reference[name], c.candidate[name]
            if (
                mask is not None
                and encoder_only
                and own in _PER_TOKEN
                and expected.shape[:2] == mask.shape
            ):
                if self._task.kind == "span":  # Its last axis is the choice, so the shape is kept.
                    expected, found = (np.where(mask, a, -np.inf) for a in (expected, found))
                else:
                    expected, found = expected[mask != 0], found[mask != 0]
            yield own, expected, found

    def _error(self, c: Comparison, every_query: bool) -> float:
        pairs = {own: (expected, found) for own, expected, found in self._real(c)}
        if self.detects:
            matchings = list(self._matchings(c))
            rows = [np.arange(len(m.partner)) if every_query else m.ours for m in matchings]
            if not sum(map(len, rows)):
                return math.nan
            images = np.repeat(np.arange(len(rows)), list(map(len, rows)))
            ours = np.concatenate(rows)
            theirs = np.concatenate([m.partner[r] for m, r in zip(matchings, rows, strict=True)])
            per_query = (len(matchings), len(matchings[0].partner))
            for own, (expected, found) in pairs.items():
                if expected.shape[:2] == per_query:
                    pairs[own] = expected[images, ours], found[images, theirs]
        reference, candidate = ({k: both[side] for k, both in pairs.items()} for side in (0, 1))
        return worst_output(Comparison(c.inputs, reference, candidate))

    def _disagreement(self, c: Comparison, tie: float) -> float:
        """The percentage of choices that differ, and are not ties."""
        axis, wrong = 1 if self._task.kind == "map" else -1, []
        for own, expected, found in self._real(c):
            if own.endswith("logits"):
                picked = np.take_along_axis(expected, found.argmax(axis, keepdims=True), axis)
                wrong.append((expected.max(axis, keepdims=True) - picked > tie).reshape(-1))
        choices = np.concatenate(wrong)
        return 100 * float(choices.mean()) if choices.size else math.nan

    def _cosine_distance(self, c: Comparison) -> float:
        """Of the worst vector: a token's, a pooled one, or a whole feature map."""
        worst = 0.0
        for _, expected, found in self._real(c):
            width = math.prod(expected.shape[1:]) if expected.ndim == 4 else expected.shape[-1]
            a, b = (side.reshape(-1, width).astype(np.float64) for side in (expected, found))
            lengths = np.linalg.norm(a, axis=1) * np.linalg.norm(b, axis=1)
            cosines = np.where(
                (a == b).all(axis=1), 1, (a * b).sum(axis=1) / np.maximum(lengths, 1e-300)
            )
            worst = max(worst, 1 - float(cosines.min(initial=1)))
        return worst

    def _matchings(self, c: Comparison) -> Iterator[detections.Matching]:
        for image in range(len(c.reference[self._names["logits"]])):
            reference, candidate = self.found(c, image)
            yield detections.match(reference, candidate, SCORE_THRESHOLD, self._at_least)

    def found(self, c: Comparison, image: int) -> Iterator[detections.Detections]:
        """A detector's queries for one image: the reference's, and then the candidate's."""
        height, width = c.inputs["pixel_values"].shape[-2:]
        for side in (c.reference, c.candidate):
            logits, boxes = (side[self._names[name]][image] for name in ("logits", "pred_boxes"))
            background = logits.shape[-1] > self._classes
            yield detections.decode(logits, boxes, height, width, background)
