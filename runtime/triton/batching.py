"""Whether a server may join its clients' requests into one batch."""

import contextlib
from pathlib import Path

import numpy as np

from enginesmith.common.base.errors import EnginesmithError
from enginesmith.common.gates.metrics import Comparison, worst_output
from enginesmith.common.graph.contract import Contract
from enginesmith.common.graph.files import load_model
from enginesmith.common.graph.prepare import prepare
from enginesmith.common.inputs.random_samples import random_samples
from enginesmith.common.runners.choose import runner_for

_SAME = 1e-5  # A kernel may order its sums by the data.


def largest_batch(contract: Contract, graph: Path | None) -> tuple[int, str]:
    """The batch that requests may be joined up to, or 0 and why they may not."""
    places = contract.places()
    leading = [axis for axis, at in places.items() if at == [(name, 0) for name in contract.inputs]]
    if not leading:
        return 0, "the inputs have no dynamic first axis in common"
    smallest, _, largest = contract.axes.get(axis := leading[0], (0, 0, 0))
    if smallest > 1 or largest < 2:
        return 0, f"the axis {axis} has no verified range from 1 upwards"
    if any(not spec.shape or isinstance(spec.shape[0], int) for spec in contract.outputs.values()):
        return 0, "an output has no batch axis"
    if graph and not _rows_are_separate(contract, axis, graph):
        return 0, "a row's result was not seen to be independent of the other rows"
    return largest, ""


def _rows_are_separate(contract: Contract, axis: str, graph: Path) -> bool:
    """Otherwise one client's input would change another's result."""
    sizes = {name: usual for name, (_, usual, _) in contract.axes.items()} | {axis: 2}
    with contextlib.suppress(EnginesmithError):
        run, both = (
            runner_for(prepare(load_model(graph))),
            random_samples(contract.inputs, sizes, 1)[0],
        )
        others = {name: array[[0, 0]] for name, array in both.inputs.items()}
        # The first row is the same in both runs, and only its neighbour differs.
        first, second = (
            {n: a[:1] for n, a in r.items() if len(a) == 2} for r in map(run, (both.inputs, others))
        )
        is_whole = first.keys() == contract.outputs.keys() == second.keys()
        return is_whole and all(_equal(first[name], second[name]) for name in first)
    return False


def _equal(first: np.ndarray, second: np.ndarray) -> bool:
    apart = Comparison({}, {"": first}, {"": second})
    return first.shape == second.shape and worst_output(apart) <= _SAME
