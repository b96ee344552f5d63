"""What the models' own code asks of a loaded file, for `predict` and `enginesmith run`."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from enginesmith.common.base import progress
from enginesmith.common.base.arrays import Arrays, has_nan
from enginesmith.common.base.errors import InputError, StageError
from enginesmith.runtime.kinds import Kind
from enginesmith.runtime.load import is_report, open_model
from enginesmith.runtime.model import Model


def open_artifact(path: Path, *kinds: Kind) -> Model:
    model = open_model(path, kinds=kinds)
    if not model.inputs:  # trtexec cannot tell them.
        model.side_file(".onnx")
    for note in [*model.notes, *([f"Running {model}."] if is_report(path) else [])]:
        progress.note(note)
    return model


def image_shape(model: Model, names: Sequence[str], kind: str) -> tuple[int, ...]:
    """(B, C, H, W) of the first of `names`, which have to be the inputs. A free B is the least."""
    shape = model.inputs[names[0]].shape if set(model.inputs) == set(names) else None
    sides = [n if isinstance(n, int) else 0 for n in shape or ()]
    if len(sides) != 4 or not all(sides[1:]):
        found = ", ".join(f"{name} {spec}" for name, spec in model.inputs.items())
        raise InputError(
            f"{model.path} is not a {kind} graph: it takes {found}, not "
            f"{' and '.join(names)} of one fixed size."
        )
    return sides[0] or size_range(model, names[0], 0)[0], *sides[1:]


def size_range(model: Model, name: str, axis: int) -> tuple[int, int]:
    """The smallest and the largest size that an input's axis takes."""
    side = (model.inputs[name].shape or ())[axis]
    if isinstance(side, int):
        return side, side
    for profile in model.session.profiles[:1]:
        return max(profile[name][0][axis], 1), profile[name][2][axis]
    smallest, _, largest = model.axes.get(side or "", (1, 1, 2**31))
    return max(smallest, 1), largest


def finite_results(model: Model, inputs: Arrays, needed: Sequence[str]) -> Arrays:
    """Every output, once those that are `needed` are known to be there and finite."""
    outputs = model(inputs)
    for name in needed:
        if name not in outputs or not np.isfinite(outputs[name]).all():
            raise StageError(
                f"{model.path} gives no finite {name!r}. Try `enginesmith check` on it."
            )
    return outputs


def run_one(model: Model, inputs: Arrays) -> Arrays:
    """A batch of one, repeated as often as the graph needs. Inputs that it lacks are left out."""
    if missing := model.inputs.keys() - inputs.keys():
        raise InputError(f"No processor makes the graph's input {min(missing)!r}.")
    fed = {name: inputs[name].repeat(size_range(model, name, 0)[0], 0) for name in model.inputs}
    outputs = model.with_own_floats(fed)
    if lost := [name for name, array in outputs.items() if has_nan(array)]:
        raise StageError(f"The output {lost[0]!r} holds NaN. Try `enginesmith check` on the file.")
    return outputs
