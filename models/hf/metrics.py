"""The relative error, and each task's own unit. Padding is not judged."""

import dataclasses
import functools
import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from enginesmith.common.base.arrays import Arrays
from enginesmith.common.gates.budgets import EIGHT_BIT_BUDGET, EXPORT_BUDGET, FP16_BUDGET
from enginesmith.common.gates.metrics import Comparison, Limits, Metric, metrics_of, worst_output
from enginesmith.common.vision.queries import always_judged
from enginesmith.models.hf import detection
from enginesmith.models.hf.embeddings import neighbours
from enginesmith.models.hf.tasks import EMBEDDING, Task

TIE = 0.05  # Logits this close are chances within 5 % of each other; either may win.
# Eight bits move a logit by about a tenth, so a lead of odds under 3 to 2 may be lost.
WIDE_TIE = 0.4
_PER_TOKEN = {"last_hidden_state", "logits", "start_logits", "end_logits"}


@dataclass(frozen=True)
class _Tolerance:
    error: str  # The relative error's name
    budget: float
    vector_budget: float  # In its place, for a task whose outputs are vectors
    cosine_distance: float
    tie: float
    disagreement: float  # Per cent of the tokens or pixels
    box_px: float
    rescored: float = 0  # The share of a faint query's score
    faint_percent: float = 0


_TOLERANCES = {
    "fp32": _Tolerance("error", EXPORT_BUDGET, EXPORT_BUDGET, 1e-5, TIE, 0.01, 0.04),
    "fp16": _Tolerance("fp16_error", FP16_BUDGET, FP16_BUDGET, 1e-3, TIE, 1, 4, 0.1, 5),
    # Vectors are compared by their angle. Both their limits are 8 degrees; unrelated ones are 60
    # apart. A box may move by a hundredth of a detector's usual 800 px.
    "quantized": _Tolerance(
        "quantized_error", EIGHT_BIT_BUDGET, 0.14, 0.01, WIDE_TIE, 1, 8, 0.4, 10
    ),
}


@dataclass(frozen=True, eq=False)
class TaskMetrics:
    task: Task
    classes: int
    names: Mapping[str, str]  # The model's name for each output, to the graph's
    at_least: int = 0  # Of a detector's queries, so many are judged whatever they score.
    index: np.ndarray | None = None  # The samples' embeddings, whose order as neighbours is judged

    @classmethod
    def from_settings(cls, settings: Mapping[str, Any]) -> "TaskMetrics":
        own = {name: settings[name] for name in ("classes", "names", "at_least")}
        return cls(Task(**settings["task"]), **own, index=settings.get("index"))

    @property
    def settings(self) -> dict[str, Any]:
        return {name: x for name, x in dataclasses.asdict(self).items() if x is not None}

    @property
    def detects(self) -> bool:
        return self.task.kind == "boxes" and self.names.keys() >= detection.OUTPUTS

    def as_the_samples_show(self, results: Iterable[Arrays]) -> tuple["TaskMetrics", list[str]]:
        """With notes for the user. The model's `results` are read only as far as needed."""
        if self.detects:
            found = (detection.queries(outputs, self.classes, 1, 1) for outputs in results)
            count = always_judged(image for batch in found for image in batch)
            note = f"No sample shows an object, so the {count} best queries are judged."
            return dataclasses.replace(self, at_least=count), [note] if count else []
        if EMBEDDING not in self.names:
            return self, []
        index = np.concatenate([outputs[EMBEDDING] for outputs in results])
        return dataclasses.replace(self, index=index), neighbours.notes(index)

    def metrics(self, strictness: str) -> list[Metric]:
        how, prefix = _TOLERANCES[strictness], "onnx_" if strictness == "fp32" else ""
        found = metrics_of(functools.partial(self._figures, how), self._limits(how), prefix)
        if self.index is not None:
            name, output = f"{prefix}neighbours_swapped", self.names[EMBEDDING]
            found += neighbours.metrics(name, self.index, output, strictness)
        return found

    def in_own_names(self, c: Comparison) -> Comparison:
        reference, candidate = (
            {own: side[name] for own, name in self.names.items()}
            for side in (c.reference, c.candidate)
        )
        return Comparison(c.inputs, reference, candidate)

    def _limits(self, how: _Tolerance) -> Limits:
        kind, limits = self.task.kind, {how.error: (how.budget, "")}
        if self.detects:
            if how.faint_percent:
                # The queries that find nothing are padding, so their error is only reported.
                limits = {"objects_error": (how.budget, ""), "all_queries_error": (math.inf, "")}
                limits["faint_changed"] = how.faint_percent, "%"
            return limits | {"boxes_changed": (0, "%"), "box_px": (how.box_px, "px")}
        if kind == "vectors":
            return {
                how.error: (how.vector_budget, ""),
                "cosine_distance": (how.cosine_distance, ""),
            }
        if not any(name.endswith("logits") for name in self.names):
            return limits
        if kind in ("label", "span"):
            return limits | {"top1_disagreement": (0, "%")}
        unit = "pixel" if kind == "map" else "token"
        return limits | {f"{unit}_disagreement": (how.disagreement, "%")}

    def _figures(self, how: _Tolerance, c: Comparison) -> dict[str, float]:
        c = self._without_padding(self.in_own_names(c))
        if self.detects:
            return detection.figures(c, self.classes, self.at_least, how.box_px, how.rescored)
        if self.task.kind == "vectors":
            return {how.error: worst_output(c), "cosine_distance": _cosine_distance(c)}
        share = _disagreement(c, 1 if self.task.kind == "map" else -1, how.tie)
        return dict.fromkeys(self._limits(how), share) | {how.error: worst_output(c)}

    def _without_padding(self, c: Comparison) -> Comparison:
        mask = c.inputs.get("attention_mask") if "input_ids" in c.inputs else None
        if mask is None or "decoder_input_ids" in c.inputs or self.task.kind == "label":
            return c

        def real(name: str, x: np.ndarray) -> np.ndarray:
            if name not in _PER_TOKEN or x.shape[:2] != mask.shape:
                return x
            # A span's last axis is the choice, so its shape is kept.
            return np.where(mask, x, -np.inf) if self.task.kind == "span" else x[mask != 0]

        reference = {name: real(name, x) for name, x in c.reference.items()}
        return Comparison(c.inputs, reference, {n: real(n, x) for n, x in c.candidate.items()})


def _disagreement(c: Comparison, axis: int, tie: float) -> float:
    """The percentage of choices that differ, and are not ties."""
    wrong = [np.zeros(0, bool)]
    for name, expected in c.reference.items():
        if name.endswith("logits"):
            chosen = c.candidate[name].argmax(axis, keepdims=True)
            lead = expected.max(axis, keepdims=True) - np.take_along_axis(expected, chosen, axis)
            wrong.append((lead > tie).reshape(-1))
    choices = np.concatenate(wrong)
    return 100 * float(choices.mean()) if choices.size else math.nan


def _cosine_distance(c: Comparison) -> float:
    """Of the worst vector: a token's, a pooled one, or a whole feature map."""
    worst = 0.0
    for name, expected in c.reference.items():
        width = math.prod(expected.shape[1:]) if expected.ndim == 4 else expected.shape[-1]
        a, b = (x.reshape(-1, width) for x in (expected, c.candidate[name]))
        cosines = (neighbours.unit(a) * neighbours.unit(b)).sum(axis=1)
        worst = max(worst, 1 - float(cosines[(a != b).any(axis=1)].min(initial=1)))
    return worst
