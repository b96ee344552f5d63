"""Looks at an engine's ranges where they go beyond those on which its graph was verified."""

import contextlib
import math

import numpy as np
import onnx_ir as ir

from enginesmith.common.base.arrays import Sample
from enginesmith.common.base.errors import InputError
from enginesmith.common.gates.gate import Case
from enginesmith.common.gates.trials import Trials, graph_reference
from enginesmith.common.graph.contract import Contract
from enginesmith.common.graph.prepare import prepare
from enginesmith.trt.options import EngineOptions
from enginesmith.trt.profiles import ranges_of, resolve_profiles

_MOST_VALUES = 2**22  # Of one input. A larger one could take minutes on a CPU.


def engine_contract(model: ir.Model, options: EngineOptions) -> tuple[Contract, list[str]]:
    """What the engine will claim, and a note on each range that no gate has covered.

    Raises InputError if the graph runs at a size that was verified, and not at such a range's end.
    """
    verified = Contract.of(model)
    profiles = resolve_profiles(verified.inputs, model.metadata_props, options)
    claimed = verified.with_ranges(ranges_of(verified, profiles))
    notes = [
        f"The graph was verified for {axis} {low} to {high}, and this engine takes "
        f"{claimed.axes[axis][0]} to {claimed.axes[axis][2]}. The other sizes are not verified."
        for axis, (low, _, high) in verified.axes.items()
        if claimed.axes[axis][0] < low or claimed.axes[axis][2] > high
    ]
    if notes or claimed.axes.keys() - verified.axes.keys():
        _require_runnable(prepare(model), verified, claimed)
    return claimed, notes


def _require_runnable(model: ir.Model, verified: Contract, claimed: Contract) -> None:
    """With no samples, ones stand in: they are valid as tokens, indices, masks and pixels."""
    reference = run, _ = graph_reference(model)
    usual = {axis: sizes[1] for axis, sizes in {**claimed.axes, **verified.axes}.items()}
    for sizes in (usual, {axis: ends[0] for axis, ends in claimed.axes.items()}):
        given = {place: sizes[axis] for axis, at in claimed.places().items() for place in at}
        shapes = {
            name: [n if isinstance(n, int) else given[name, i] for i, n in enumerate(s.shape or ())]
            for name, s in claimed.inputs.items()
        }
        if max(map(math.prod, shapes.values())) > _MOST_VALUES:
            continue
        ones = {name: np.ones(shapes[name], spec.dtype) for name, spec in claimed.inputs.items()}
        trials = None
        with contextlib.suppress(InputError):
            trials = Trials([Case(Sample("ones", ones), run(ones))], reference, claimed, model)
        if trials:
            trials.cover_the_ends()
            return
