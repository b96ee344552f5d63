"""The errors of an encoder, a decoder's call and a whole generation. Padding is not judged."""

import dataclasses
import functools
import math
from dataclasses import dataclass

import numpy as np
from scipy.special import softmax

from enginesmith.common.base.arrays import Arrays
from enginesmith.common.gates.budgets import EIGHT_BIT_BUDGET, EXPORT_BUDGET, FP16_BUDGET
from enginesmith.common.gates.metrics import Comparison, Metric, metrics_of, relative_l2
from enginesmith.models.hf.generation.rules import Row, Rules
from enginesmith.models.hf.generation.tensors import PRESENT, Names
from enginesmith.models.hf.metrics import TIE, WIDE_TIE

# The budget is for a sequence as a whole, as in the other tasks. The worst of several hundred
# steps is about three times as far off as the typical one.
_ONE_STEP = 3


@dataclass(frozen=True)
class _Tolerance:
    error: str  # The name of a graph's own error
    budget: float
    tie: float  # Between two logits
    chances: float  # Per cent of a step's probability that may go to other tokens
    rounds: bool = True
    disagreement: float = 0  # Per cent
    prefix: str = ""

    def is_tie(self, best: float, other: float) -> bool:
        """GPT-2's logits are near -100, where FP16 itself has steps of 0.06."""
        steps = 2 * float(np.spacing(np.float16(min(abs(best), 6e4)))) * self.rounds
        return abs(best - other) <= self.tie + steps

    def limits(self, error: str) -> dict[str, tuple[float, str]]:
        shares = {"chances_moved": self.chances, "token_disagreement": self.disagreement}
        errors = {error: (self.budget, ""), "step_error": (_ONE_STEP * self.budget, "")}
        return errors | {name: (limit, "%") for name, limit in shares.items()}


TOLERANCES = {
    "fp32": _Tolerance("error", EXPORT_BUDGET, TIE / 50, 0.1, rounds=False, prefix="onnx_"),
    "fp16": _Tolerance("fp16_error", FP16_BUDGET, TIE, 5),
    "quantized": _Tolerance("quantized_error", EIGHT_BIT_BUDGET, WIDE_TIE, 20, disagreement=1),
}


def of_graph(name: str, strictness: str) -> list[Metric]:
    """Of the `encoder`, of the `decoder` that follows it, or of a lone one, which has no name."""
    how = TOLERANCES[strictness]
    if name == "encoder":
        return [Metric(how.prefix + how.error, how.budget, _encoder_error)]
    limits = how.limits(how.error) | {"cache_error": (how.budget, "")}
    return metrics_of(functools.partial(_call, how, Names.of(bool(name))), limits, how.prefix)


def of_generation(rules: Rules, strictness: str) -> list[Metric]:
    how = TOLERANCES[strictness]
    figures = functools.partial(_generation, how, rules)
    return metrics_of(figures, how.limits("generation_error"), how.prefix)


def rules_for(rules: Rules, may_stop: bool) -> Rules:
    return rules if may_stop else dataclasses.replace(rules, never=(*rules.never, *rules.stops))


def rows_of(inputs: Arrays) -> list[Row]:
    """Of a sample of the gate on whole generations."""
    start = inputs["tokens"].shape[1] - inputs["real"].shape[1]
    sources = inputs.get("input_ids", inputs["tokens"][:, : 0 if inputs["follows"] else start])
    return [
        Row(start, start + int(inputs["most"]), int(mask.argmax()), source.tolist())
        for mask, source in zip(inputs["mask"], sources, strict=True)
    ]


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


def _call(how: _Tolerance, names: Names, c: Comparison) -> dict[str, float]:
    expected, found = c.reference["logits"], c.candidate["logits"]
    whole = c.inputs[names.mask] != 0
    new = whole[:, -expected.shape[1] :]
    caches = [name for name in c.reference if name.startswith(PRESENT)]
    cache, latest = (max(_real_error(c, name, mask) for name in caches) for mask in (whole, new))
    wrong = [
        not how.is_tie(expected[place].max(), expected[place][found[place].argmax()])
        for place in zip(*np.nonzero(new), strict=True)
    ]
    figures = _of_logits(c, new, how.error) | {"cache_error": cache}
    # A long past would hide a fault in the cache's new entries.
    figures["step_error"] = max(figures["step_error"], latest)
    return figures | {"token_disagreement": 100 * float(np.mean(wrong)) if wrong else math.nan}


def _generation(how: _Tolerance, rules: Rules, c: Comparison) -> dict[str, float]:
    tokens, real = c.inputs["tokens"], c.inputs["real"]
    start, wrong = tokens.shape[1] - real.shape[1], 0
    rules = rules_for(rules, bool(c.inputs["may_stop"]))
    theirs, ours, facts = c.reference["tokens"], c.candidate["tokens"], rows_of(c.inputs)
    for row, step in zip(*np.nonzero(real & (theirs != ours)), strict=True):
        history = tokens[row, : start + step].tolist()
        scores = rules.scores(c.reference["logits"][row, step], history, facts[row])
        wrong += not how.is_tie(scores[theirs[row, step]], scores[ours[row, step]])
    figures = _of_logits(c, real, "generation_error")
    return figures | {"token_disagreement": 100 * wrong / real.sum()}


def _of_logits(c: Comparison, real: np.ndarray, error: str) -> dict[str, float]:
    """A step's logits may share an offset, which changes no choice; GPT-2's is from -250 to 0.

    Where it is small the error is set against a typical step's size. Where it is large it hides
    much, so the probabilities are compared too.
    """
    steps = []
    for place in zip(*np.nonzero(real), strict=True):
        expected = c.reference["logits"][place].astype(np.float64)
        found = c.candidate["logits"][place].astype(np.float64)
        kept = np.isfinite(expected) | (expected != found)  # Some models forbid a token by -inf.
        sizes = (np.linalg.norm(v) for v in (expected[kept], found[kept] - expected[kept]))
        steps.append((*sizes, np.abs(softmax(found) - softmax(expected)).sum() / 2))
    if not steps:
        return dict.fromkeys((error, "step_error", "chances_moved"), math.nan)
    size, off, moved = np.nan_to_num(np.array(steps).T, nan=math.inf, posinf=math.inf)
    typical = max(math.sqrt(np.mean(size**2)), 1e-30)
    return {
        error: math.sqrt(np.mean(off**2)) / typical,
        "step_error": (off / np.maximum(size, typical)).max(),
        "chances_moved": 100 * moved.max(),
    }
