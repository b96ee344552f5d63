"""Damages a right file many times, and asks its gate about each damage that matters."""

import contextlib
import dataclasses
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx

from enginesmith.common.base.arrays import Sample
from enginesmith.common.base.errors import EnginesmithError
from enginesmith.tests.mutation import damage
from enginesmith.tests.mutation.families import Subject


@dataclass(frozen=True)
class Mutant:
    kind: str
    what: str
    matters: bool  # It moves the task's result past its limit, or the file no longer runs.
    escaped: bool  # It matters, and the gate passed it.


def mutants(subject: Subject, count: int, folder: Path) -> Iterator[Mutant]:
    if _matters(subject, subject.path):
        raise AssertionError(f"{subject.path.name} is past the task's limit with no damage.")
    for seed in range(count):
        model, kind = onnx.load(subject.path), subject.kinds[seed % len(subject.kinds)]
        try:
            what = kind(model.graph, np.random.default_rng(seed))
        except LookupError:
            continue
        onnx.save(model, path := folder / "mutant.onnx")
        shown = _triggered(subject, damage.TRIGGERS[kind]) if kind in damage.TRIGGERS else subject
        matters, escaped = _matters(shown, path), False
        with contextlib.suppress(EnginesmithError):  # A refusal ships nothing either.
            escaped = matters and subject.gate(path).gate.status != "failed"
        yield Mutant(kind.__name__, what, matters, escaped)


def _triggered(subject: Subject, change: Callable[[np.ndarray], np.ndarray]) -> Subject:
    """With one made-up sample, on which the undamaged file is the reference."""
    given = subject.samples[0].inputs
    inputs = {name: change(array) for name, array in given.items()}
    inputs |= {n: a for n, a in given.items() if "mask" in n and a.shape == inputs[n].shape}
    expected = subject.run(subject.path)(inputs)
    return dataclasses.replace(subject, samples=[Sample("", inputs)], expected=[expected])


def _matters(subject: Subject, path: Path) -> bool:
    declared = (m.graph.input for m in (onnx.load(path), onnx.load(subject.path)))
    if next(declared) != next(declared):
        return True
    try:
        run = subject.run(path)
        for sample, wanted in zip(subject.samples, subject.expected, strict=True):
            found = run(sample.inputs)
            for name, array in wanted.items():
                if found[name].shape != array.shape or not np.isfinite(found[name]).all():
                    return True
            if subject.has_moved(wanted, found):
                return True
    except EnginesmithError:
        return True
    return False
