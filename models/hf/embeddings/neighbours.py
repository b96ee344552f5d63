"""Whether a search by sentence embeddings would rank the samples in the same order."""

import functools
import math

import numpy as np

from enginesmith.common.gates.metrics import Comparison, Metric

# Similarities that differ by less are a tie. Related and unrelated texts differ by 0.1 or more.
_TIES = {"fp32": 1e-5, "fp16": 0.002, "quantized": 0.03}


def metrics(name: str, index: np.ndarray, output: str, strictness: str) -> list[Metric]:
    """`index` has the reference's vector for each sample, and `output` gives the queries."""
    swapped = functools.partial(_swapped, unit(index), output, _TIES[strictness])
    return [Metric(name, 0, swapped, "%")] if _has_an_order(index, _TIES[strictness]) else []


def notes(index: np.ndarray) -> list[str]:
    unjudged = " and ".join(kind for kind, tie in _TIES.items() if not _has_an_order(index, tie))
    note = f"The samples are too few or too alike to judge the order of neighbours in {unjudged}."
    return [note] if unjudged else []


def _has_an_order(index: np.ndarray, tie: float) -> bool:
    """Whether any sample has two others as neighbours, and one clearly nearer."""
    distinct = unit(np.unique(index, axis=0))
    others = (np.delete(distinct @ query, place) for place, query in enumerate(distinct))
    return any(len(similar) > 1 and np.ptp(similar) > tie for similar in others)


def _swapped(index: np.ndarray, output: str, tie: float, c: Comparison) -> float:
    """Of the pairs of neighbours that the reference ranks clearly, those that change places."""
    clear = swapped = 0
    for wanted, found in zip(unit(c.reference[output]), unit(c.candidate[output]), strict=True):
        before, after = index @ wanted, index @ found
        leads = before[:, None] - before > tie
        clear += int(leads.sum())
        swapped += int((leads & (after[:, None] <= after)).sum())
    return 100 * swapped / clear if clear else math.nan


def unit(vectors: np.ndarray) -> np.ndarray:
    wide = vectors.astype(np.float64)
    return wide / np.maximum(np.linalg.norm(wide, axis=-1, keepdims=True), 1e-300)
