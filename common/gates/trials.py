"""All the inputs on which a file is tried, with the reference's results."""

import hashlib
from collections.abc import Iterable, Sequence

import numpy as np
import onnx_ir as ir

from enginesmith.common.base import progress
from enginesmith.common.base.arrays import Arrays, RandomSample, Runner, Sample, as_bytes, has_nan
from enginesmith.common.base.errors import InputError
from enginesmith.common.gates import sizes as sizing
from enginesmith.common.gates.evidence import Evidence
from enginesmith.common.gates.gate import Case, record
from enginesmith.common.gates.probes import probes
from enginesmith.common.gates.sizes import Sizes
from enginesmith.common.gates.variants import noise_like, variants
from enginesmith.common.graph.chance import first_random
from enginesmith.common.graph.contract import Contract
from enginesmith.common.graph.modules import label
from enginesmith.common.runners import cost
from enginesmith.common.runners.choose import runner_for

# A size is tried if a run takes about half a minute, or as long as a few samples do,
_MOST_WORK, _MOST_SAMPLES = 1e12, 8
_MOST_VALUES = 2**28  # and no tensor passes a gigabyte.
_VARIANTS, _VARIANTS_WORK, _VARIANTS_BYTES = 24, 6e11, 2**29
_PROBES_OF_A_COSTLY_GRAPH, _PROBES_WORK = 3, 180 * cost.WORK_PER_SECOND


class Trials:
    """The samples and the sizes are judged by the metrics, and the probes have to stay finite."""

    def __init__(
        self, cases: Sequence[Case], reference: Runner, contract: Contract, model: ir.Model
    ) -> None:
        """The cost of the FP32 `model` decides how much more than `cases` is tried.

        If it has a dynamic axis, it has to be prepared.
        """
        require_evidence(cases)
        self.cases, self.contract, self._reference = list(cases), contract, reference
        self._samples = [case.sample for case in cases]
        self._own = contract.sizes_in(self._samples[0].inputs)
        self._growth = None
        if self._own:
            self._growth = cost.Growth(model, self._own, lambda s: self.at(s).inputs)
        self._usual = self._growth({}) if self._growth else cost.declared_cost(model)
        self.others: list[Case] = []  # At other sizes
        self.not_tried: list[str] = []
        self.fitted: set[Case] = set()  # A file was calibrated on these, so they flatter it.
        self.remarks = list(_weaknesses(cases, model))
        self._on_probes: dict[Sample, Arrays] = {}
        self.probes = probes(self._samples)
        if self._usual.work > cost.SECONDS_OF_WORK:
            count = min(int(_PROBES_WORK / self._usual.work), _PROBES_OF_A_COSTLY_GRAPH)
            left, self.probes = [probe.name for probe in self.probes[count:]], self.probes[:count]
            self.not_tried += [f"the probes {', '.join(left)} (too costly)"] * bool(left)
        if not any(_says_something(a) for sample in self._samples for a in sample.inputs.values()):
            self._add(noise_like(self._samples[0]), reference)

    def at(self, sizes: Sizes) -> Sample:
        return sizing.stretched(self._samples, self.contract, sizes)

    def affords(self, sizes: Sizes) -> bool:
        sizes = sizing.consistent(self.contract, self._own, sizes)
        needed, usual = self._growth(sizes) if self._growth else self._usual, self._usual
        return needed.work <= max(_MOST_WORK, _MOST_SAMPLES * usual.work) and (
            needed.largest <= max(_MOST_VALUES, usual.largest)
        )

    def cover_the_ranges(self, run: Runner | None = None, more: Iterable[Sizes] = ()) -> None:
        """Adds both ends, sizes between, and `more`. `run` stands in for the reference."""
        if not self._own:
            return
        with progress.task("Running other sizes"):
            self.cover_the_ends(run)
            for sizes in (*sizing.between(self.contract, self._own), *more):
                self._add_size(sizes, run)
        if endless := [axis for axis in self._own if axis not in self.contract.axes]:
            self.not_tried.append(f"the ends of {', '.join(endless)} (--axis gives a range)")

    def cover_the_ends(self, run: Runner | None = None) -> None:
        """Raises InputError if the model itself cannot do one."""
        smallest, largest = sizing.ends(self.contract)
        needed, largest = [smallest, largest], sizing.consistent(self.contract, self._own, largest)
        if not self.affords(largest):
            self.not_tried.append(f"{sizing.spelled(largest)} (too costly)")
            needed[1:] = map(self._largest_affordable, sizing.alike(self.contract))
        for sizes in (*needed, *sizing.other_ends(self.contract)):
            if isinstance(problem := self._add_size(sizes, run), InputError):
                ranges = (f"{axis} {r[0]} to {r[2]}" for axis, r in self.contract.axes.items())
                cause = str(problem).replace(" on its own sample", " there")
                raise InputError(
                    f"The range is {' and '.join(ranges)}, and the model cannot do "
                    f"{sizing.spelled(sizes)}. Give a range that it can do.\n  {cause}"
                ) from problem

    def derived(self, samples: Sequence[Sample], seed: int, most: int = _VARIANTS) -> list[Case]:
        """As many variants of `samples` as the graph's cost allows."""
        arrays = (*self.cases[0].expected.values(), *self._samples[0].inputs.values())
        room = _VARIANTS_BYTES / max(sum(array.nbytes for array in arrays), 1)
        count = int(min(most, _VARIANTS_WORK / self._usual.work, room))
        if self._usual.work > cost.SECONDS_OF_WORK:
            count = 0
        made = list(variants(samples, count, seed))
        results = (_result(self._reference, s) for s in progress.track(made, "Deriving samples"))
        return [case for case in results if isinstance(case, Case)]

    def on_probe(self, probe: Sample) -> Arrays:
        """The reference's results, or none if it fails. Only a doubtful probe needs them."""
        if probe not in self._on_probes:
            try:
                self._on_probes[probe] = self._reference(probe.inputs)
            except InputError:
                self._on_probes[probe] = {}
        return self._on_probes[probe]

    def evidence(self) -> Evidence:
        tried = [self.contract.sizes_in(c.sample.inputs) for c in (*self.cases, *self.others)]
        return Evidence(
            samples=len({digest(sample.inputs) for sample in self._samples}),
            sizes={axis: sorted({sizes[axis] for sizes in tried}) for axis in self._own},
            probes=tuple(probe.name for probe in self.probes),
            not_tried=tuple(dict.fromkeys(self.not_tried)),
            remarks=tuple(self.remarks),
        )

    def _add_size(self, sizes: Sizes, run: Runner | None) -> InputError | str | None:
        sizes = sizing.consistent(self.contract, self._own, sizes)
        known = (self.contract.sizes_in(case.sample.inputs) for case in (*self.cases, *self.others))
        if {**self._own, **sizes} in known:
            return None
        if not self.affords(sizes):
            self.not_tried.append(f"{sizing.spelled(sizes)} (too costly)")
        elif problem := self._add(self.at(sizes), run or self._reference):
            self.not_tried.append(f"{sizing.spelled(sizes)} (the reference has no result there)")
            return problem
        return None

    def _add(self, sample: Sample, run: Runner) -> InputError | str | None:
        """Returns why the reference has no result for it, if it has none."""
        if not isinstance(found := _result(run, sample), Case):
            return found
        self.others.append(found)
        return None

    def _largest_affordable(self, axes: Sequence[str]) -> Sizes:
        """Of axes that have one range, while the others keep their sizes."""
        wanted = float(self.contract.axes[axes[0]][2])
        while wanted > self._own[axes[0]]:
            sizes = dict.fromkeys(axes, sizing.round_size(self.contract, axes[0], wanted))
            if self.affords(sizes):
                return sizes
            wanted *= 0.8
        return {}


def trials_of(model: ir.Model, samples: Sequence[Sample], contract: Contract) -> Trials:
    """With a prepared FP32 graph as the reference."""
    run = runner_for(model)
    trials = Trials(record(run, samples, "Running the FP32 graph"), run, contract, model)
    trials.cover_the_ranges()
    return trials


def require_evidence(cases: Sequence[Case]) -> None:
    """Any weights would pass on these."""
    inputs = [array for case in cases for array in case.sample.inputs.values() if array.ndim]
    if inputs and not any(array.size for array in inputs):
        raise InputError("Every sample is empty, so they prove nothing. Use real inputs.")
    if not any(_says_something(a) for case in cases for a in case.expected.values()):
        raise InputError(
            "The reference's outputs are zero or empty on every sample, so a model with other "
            "weights would pass too. Use real inputs, on which the model gives a result."
        )


def are_random(cases: Sequence[Case]) -> bool:
    return all(isinstance(case.sample, RandomSample) for case in cases)


def _weaknesses(cases: Sequence[Case], model: ir.Model) -> Iterable[str]:
    if are_random(cases):
        yield "The samples are random numbers, so this is no evidence about real inputs."
    if node := first_random(model):
        yield f"It draws random numbers, at the {label(node)}. Both sides got the same draws."
    for name in cases[0].expected:
        if not any(_says_something(case.expected.get(name)) for case in cases):
            yield f"The output {name!r} is zero or empty on every sample, so little is known of it."


def _says_something(result: object) -> bool:
    if not isinstance(result, np.ndarray):
        return result is not None
    return bool(result.size) and (result.dtype.kind in "OSU" or bool(result.any()))


def _result(run: Runner, sample: Sample) -> Case | InputError | str:
    try:
        outputs = run(sample.inputs)
    except InputError as error:
        return error
    return "NaN" if any(map(has_nan, outputs.values())) else Case(sample, outputs)


def digest(inputs: Arrays) -> bytes:
    return hashlib.sha256(b"".join(map(as_bytes, inputs.values()))).digest()
