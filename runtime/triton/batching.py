"""Whether a server may join its clients' requests into one batch."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from enginesmith.common.base.arrays import Arrays, Runner, is_float
from enginesmith.common.base.errors import EnginesmithError
from enginesmith.common.gates.budgets import EIGHT_BIT_BUDGET, EXPORT_BUDGET
from enginesmith.common.gates.metrics import Comparison, worst_output
from enginesmith.common.graph.contract import Contract
from enginesmith.common.graph.files import load_model
from enginesmith.common.graph.prepare import prepare
from enginesmith.common.inputs.random_samples import random_samples
from enginesmith.common.runners.choose import is_narrow, runner_for

# A neighbour matters to a maximum only if it is larger, and to a threshold only past it.
_GAINS = (1, 0, 1e3, -1e3, 1e-3, 1e30, -1e30, np.nan)


def largest_batch(contract: Contract, graph: Path | None) -> tuple[int, str]:
    """The batch that requests may be joined up to, or 0 and why they may not."""
    places = contract.places()
    leading = [axis for axis, at in places.items() if at == [(name, 0) for name in contract.inputs]]
    if not leading:
        return 0, "the inputs have no dynamic first axis in common"
    smallest, _, largest = contract.axes.get(axis := leading[0], (0, 0, 0))
    if smallest > 1 or largest < 2 or axis in contract.steps:
        return 0, f"the axis {axis} has no verified range from 1 upwards"
    if any(not spec.shape or isinstance(spec.shape[0], int) for spec in contract.outputs.values()):
        return 0, "an output has no batch axis"
    if graph is None:
        return 0, "the set has no graph to try its rows' independence on"
    if not _rows_are_separate(contract, axis, graph):
        return 0, "a row's result was not seen to be independent of the other rows"
    return largest, ""


def _rows_are_separate(contract: Contract, axis: str, graph: Path) -> bool:
    """Otherwise one client's input would change another's result."""
    sizes = {name: usual for name, (_, usual, _) in contract.axes.items()} | {axis: 1}
    with contextlib.suppress(EnginesmithError):
        run = runner_for(model := prepare(load_model(graph)))
        own, other = (sample.inputs for sample in random_samples(contract.inputs, sizes, 2))
        # Its neighbours change no bit of a row. Their number may change the order of its sums.
        limit = EIGHT_BIT_BUDGET if is_narrow(model) else EXPORT_BUDGET
        alone, largest = _row(run, [own], 0), contract.axes[axis][2]
        if alone.keys() != contract.outputs.keys():
            return False
        if not _equal(alone, _row(run, [*[other] * (largest - 1), own], largest - 1), limit):
            return False
        for place in (0, 1):
            wanted = _row(run, [own, own], place)
            for neighbour in _neighbours(other):
                if not _equal(wanted, _row(run, [own, neighbour][:: -1 if place else 1], place), 0):
                    return False
            if not _equal(alone, wanted, limit):
                return False
        return True
    return False


def _neighbours(row: Arrays) -> Iterator[Arrays]:
    """Whole numbers may be indices, so they get only values that are known to be valid."""

    def scaled(array: np.ndarray, gain: float) -> np.ndarray:
        if is_float(array):
            with np.errstate(over="ignore"):
                return (array * np.float32(gain)).astype(array.dtype)
        if array.dtype == np.uint8 and gain != 1:
            return np.full_like(array, 255 if gain > 1 else 0)
        return array if gain == 1 or array.dtype == object else np.full_like(array, gain > 1)

    for gain in _GAINS:
        yield {name: scaled(array, gain) for name, array in row.items()}


def _row(run: Runner, rows: list[Arrays], place: int) -> Arrays:
    results = run({name: np.concatenate([row[name] for row in rows]) for name in rows[0]})
    return {name: array[place, ...] for name, array in results.items() if len(array) == len(rows)}


def _equal(first: Arrays, second: Arrays, limit: float) -> bool:
    if {n: a.shape for n, a in first.items()} != {n: a.shape for n, a in second.items()}:
        return False
    return worst_output(Comparison({}, first, second)) <= limit
