"""The errors of an encoder, a decoder's call and a whole generation. Padding is not judged."""

import dataclasses
import functools
import math
from dataclasses import dataclass

import numpy as np

from enginesmith.common.gates.budgets import EIGHT_BIT_BUDGET, EXPORT_BUDGET, FP16_BUDGET
from enginesmith.common.gates.metrics import Comparison, Metric, metrics_of, relative_l2
from enginesmith.models.hf.generation.rules import Rules
from enginesmith.models.hf.generation.tensors import PRESENT, Names
from enginesmith.models.hf.metrics import TIE, WIDE_TIE


@dataclass(frozen=True)
class Strictness:
    error: str  # The name of a graph's own error
    budget: float
    tie: float  # Between two logits
    rounds: bool = True
    disagreement: float = 0  # Per cent
    prefix: str = ""

    def is_tie(self, best: float, other: float) -> bool:
        """GPT-2's logits are near -100, where FP16 itself has steps of 0.06."""
        steps = 2 * float(np.spacing(np.float16(min(abs(best), 6e4)))) * self.rounds
        return abs(best - other) <= self.tie + steps

    def limits(self, error: str) -> dict[str, tuple[float, str]]:
        return {error: (self.budget, ""), "token_disagreement": (self.disagreement, "%")}


EXACT = Strictness("error", EXPORT_BUDGET, TIE / 50, rounds=False, prefix="onnx_")
FP16 = Strictness("fp16_error", FP16_BUDGET, TIE)
EIGHT_BITS = Strictness("quantized_error", EIGHT_BIT_BUDGET, WIDE_TIE, disagreement=1)


def of_encoder(how: Strictness) -> list[Metric]:
    return [Metric(how.prefix + how.error, how.budget, _encoder_error)]


def of_decoder(how: Strictness, names: Names) -> list[Metric]:
    limits = how.limits(how.error) | {"cache_error": (how.budget, "")}
    return metrics_of(functools.partial(_call, how, names), limits, how.prefix)


def of_generation(how: Strictness, rules: Rules) -> list[Metric]:
    figures = functools.partial(_generation, how, rules)
    return metrics_of(figures, how.limits("step_error"), how.prefix)


def rules_for(rules: Rules, may_stop: bool) -> Rules:
    return rules if may_stop else dataclasses.replace(rules, never=(*rules.never, *rules.stops))


def _encoder_error(c: Comparison) -> float:
    mask = c.inputs["attention_mask"] != 0 if "input_ids" in c.inputs else None
    return max(_real_error(c, name, mask) for name in c.reference)


def _real_error(c: Comparison, name: str, mask: np.ndarray | None) -> float:
    """`mask` is for the last of the tensor's places."""
    sides = c.reference[name], c.candidate[name]
    if mask is None:
        return relative_l2(*sides)
    expected, found = (np.moveaxis(side, -2, 1)[:, -mask.shape[1] :][mask] for side in sides)
    return relative_l2(expected, found)


def _call(how: Strictness, names: Names, c: Comparison) -> dict[str, float]:
    expected, found = c.reference["logits"], c.candidate["logits"]
    whole = c.inputs[names.mask] != 0
    new = whole[:, -expected.shape[1] :]
    # The new entries are also judged alone, since a long past would hide them.
    caches = (name for name in c.reference if name.startswith(PRESENT))
    cache = max(_real_error(c, name, mask) for name in caches for mask in (whole, new))
    wrong = [
        not how.is_tie(expected[place].max(), expected[place][found[place].argmax()])
        for place in zip(*np.nonzero(new), strict=True)
    ]
    figures = {how.error: _worst_step(c, new), "cache_error": cache}
    return figures | {"token_disagreement": 100 * float(np.mean(wrong)) if wrong else math.nan}


def _generation(how: Strictness, rules: Rules, c: Comparison) -> dict[str, float]:
    tokens, real = c.inputs["tokens"], c.inputs["real"]
    start, wrong = tokens.shape[1] - real.shape[1], 0
    rules = rules_for(rules, bool(c.inputs["may_stop"]))
    theirs, ours = c.reference["tokens"], c.candidate["tokens"]
    for row, step in zip(*np.nonzero(real & (theirs != ours)), strict=True):
        history = tokens[row, : start + step].tolist()
        scores = rules.scores(c.reference["logits"][row, step], history, start)
        wrong += not how.is_tie(scores[theirs[row, step]], scores[ours[row, step]])
    return {"step_error": _worst_step(c, real), "token_disagreement": 100 * wrong / real.sum()}


def _worst_step(c: Comparison, real: np.ndarray) -> float:
    expected, found = c.reference["logits"], c.candidate["logits"]
    places = zip(*np.nonzero(real), strict=True)
    return max((relative_l2(expected[place], found[place]) for place in places), default=math.nan)
