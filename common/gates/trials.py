"""All the inputs on which a file is tried, with the reference's results."""

import contextlib
import itertools
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import replace
from functools import cached_property, partial

import numpy as np
import onnx_ir as ir

from enginesmith.common.base import progress
from enginesmith.common.base.arrays import Arrays, RandomSample, Runner, Sample, has_nan
from enginesmith.common.base.errors import InputError
from enginesmith.common.gates.evidence import Evidence
from enginesmith.common.gates.gate import Case, made_up, record
from enginesmith.common.gates.inputs import sizes as sizing
from enginesmith.common.gates.inputs import values
from enginesmith.common.gates.inputs.independence import digest
from enginesmith.common.gates.inputs.probes import probes
from enginesmith.common.gates.inputs.sizes import Sizes
from enginesmith.common.gates.inputs.variants import noise_like, variants
from enginesmith.common.gates.metrics import Metric
from enginesmith.common.gates.probing import Nudged, Probing
from enginesmith.common.gates.results import Results
from enginesmith.common.graph.chance import first_random
from enginesmith.common.graph.contract import Contract
from enginesmith.common.graph.modules import label
from enginesmith.common.runners import cost
from enginesmith.common.runners.choose import runner_for
from enginesmith.common.runners.nudging import nudged

# A size is tried if a run takes about half a minute, or as long as a few samples do,
_MOST_WORK, _MOST_SAMPLES = 1e12, 8
_MOST_VALUES = 2**28  # and no tensor passes a gigabyte.
_VARIANTS, _VARIANTS_WORK, _VARIANTS_BYTES = 24, 6e11, 2**29
_PROBES_OF_A_COSTLY_GRAPH, _PROBES_WORK = 3, 180 * cost.WORK_PER_SECOND
_SWEEP_WORK = cost.WORK_PER_SECOND / 2
_NODE_WORK = 2e6  # Starting a node takes as long as this many multiply-adds.
_STEPS_TRIED, _FILLING = 3, 2


class Trials:
    """The cases of a gate. Trying the ranges may leave `contract` with less than it was given."""

    def __init__(
        self,
        cases: Sequence[Case],
        reference: tuple[Runner, Nudged],
        contract: Contract,
        model: ir.Model,
    ) -> None:
        """The cost of the FP32 `model` decides how much more than `cases` is tried.

        If it has a dynamic axis, it has to be prepared.
        """
        require_evidence(cases)
        self.cases, self.contract = list(cases), contract
        self._reference, self._nudged = reference
        self._samples = [case.sample for case in cases]
        self.held_out: set[Sample] = set()  # Of a plan. Those made from them are held out too.
        self._own = contract.sizes_in(self._samples[0].inputs)
        self._growth = None
        if self._own:
            self._growth = cost.Growth(model, self._own, lambda s: self.at(s).inputs)
        self._usual = self._growth({}) if self._growth else cost.declared_cost(model)
        self._nodes = len(model.graph)
        self.others: list[Case] = []  # At other sizes, or over a wider range of values
        self.swept: list[Case] = []  # Many more that are made up. They are judged as probes are.
        self.not_tried: list[str] = []
        self._refused: list[Sizes] = []  # Where the reference has no result
        # The samples that had a say in the file, if it is known that the others had none
        self.used: Collection[Sample] | None = None
        self.remarks = list(_weaknesses(cases, model))
        self._probings: dict[object, Probing] = {}

        self._probes = probes(self._samples)
        if self._usual.work > cost.SECONDS_OF_WORK:
            count = min(int(_PROBES_WORK / self._usual.work), _PROBES_OF_A_COSTLY_GRAPH)
            left, self._probes = [p.name for p in self._probes[count:]], self._probes[:count]
            self.not_tried += [f"the probes {', '.join(left)} (too costly)"] if left else []
        if not any(_says_something(a) for sample in self._samples for a in sample.inputs.values()):
            self._add(noise_like(self._samples[0]), self._reference)

    @cached_property
    def probes(self) -> list[Case]:
        """Those that the reference can run."""
        named = [replace(probe, name=f"the probe {probe.name!r}") for probe in self._probes]
        return list(map(made_up, self._cases(progress.track(named, "Running the probes"))))

    def probing(self, metrics: Sequence[Metric], rounds: bool) -> Probing:
        if (key := (rounds, *((m.name, m.limit) for m in metrics))) not in self._probings:
            cases = [*self.probes, *self.swept]
            self._probings[key] = Probing(cases, metrics, rounds, self._nudged)
        return self._probings[key]

    def nudged(self, seed: int) -> Runner:
        """The reference, disturbed as rounding its weights would."""
        return lambda inputs: self._nudged(inputs, seed, True)

    def at(self, sizes: Sizes) -> Sample:
        planning = [sample for sample in self._samples if sample not in self.held_out]
        return sizing.stretched(planning, self.contract, sizes)

    def affords(self, sizes: Sizes) -> bool:
        needed, usual = self._cost(sizes), self._usual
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
            stepped = sizing.between(self.contract, self._own) if self._find_steps() else ()
            for sizes in (*stepped, *sizing.apart(self.contract)):
                self._add_size(sizes, run)
        if endless := [axis for axis in self._own if axis not in self.contract.axes]:
            self.not_tried.append(f"the ends of {', '.join(endless)} (--axis gives a range)")

    def cover_the_ends(self, run: Runner | None = None) -> None:
        """Raises InputError if the model itself cannot do one."""
        smallest, largest = sizing.ends(self.contract)
        tops = [largest, *sizing.other_ends(self.contract)]
        if too_costly := [sizes for sizes in tops if not self.affords(sizes)]:
            together = sizing.consistent(self.contract, self._own, too_costly[0])
            self.not_tried.append(f"{sizing.spelled(together)} (too costly)")
            groups = sizing.batch_and_rest(self.contract)
            parts = ({axis: sizes[axis] for axis in g} for sizes in too_costly for g in groups)
            tops = [*(s for s in tops if s not in too_costly), *map(self._affordable, parts)]
        for sizes in (smallest, *tops):
            if isinstance(problem := self._add_size(sizes, run), InputError):
                ranges = (f"{axis} {self.contract.spelled(axis)}" for axis in self.contract.axes)
                cause = str(problem).replace(" on its own sample", " there")
                raise InputError(
                    f"The range is {' and '.join(ranges)}, and the model cannot do "
                    f"{sizing.spelled(sizes)}. Give a range that it can do.\n  {cause}"
                ) from problem
        if too_costly:
            self._end_at_what_was_tried()

    def sweep_the_ranges(self) -> None:
        """Adds as many more sizes as take a moment: for a small model, every one."""
        known, left = self._sizes(*self.cases, *self.others), _SWEEP_WORK
        for sizes in itertools.islice(sizing.sweep(self.contract), sizing.MOST_SWEPT):
            sizes = sizing.consistent(self.contract, self._own, sizes)
            if {**self._own, **sizes} in known or sizes in self._refused:
                continue
            if (left := left - self._cost(sizes).work - _NODE_WORK * self._nodes) < 0:
                break
            if found := self._cases([self.at(sizes)]):
                self.swept += map(made_up, found)
            else:
                self._refused.append(sizes)
        self._find_steps()

    def sweep_the_values(self) -> None:
        """Adds as many derived samples as take a moment."""
        count = min(int(_SWEEP_WORK / (self._usual.work + _NODE_WORK * self._nodes)), _VARIANTS)
        self.swept += map(made_up, self._cases(variants(self._samples, count, seed=1)))

    def cover_the_values(self) -> None:
        """For an 8-bit file: enters each input's range in the contract, and tries all of it."""
        ranges = values.claimed_ranges(self._samples)
        filled = dict(zip(values.filling(self._samples, ranges), self._samples, strict=False))
        planning = [wider for wider, own in filled.items() if own not in self.held_out]
        held_out = [wider for wider, own in filled.items() if own in self.held_out][-_FILLING:]
        for sample in (*planning[-_FILLING:], *held_out):
            self._add(sample, self._reference)
        self.held_out.update(held_out)
        ends = {name: (float(low.min()), float(high.max())) for name, (low, high) in ranges.items()}
        self.contract = replace(self.contract, values=ends)

    def derived(
        self, samples: Sequence[Sample], seed: int, most: int = _VARIANTS, far: bool = False
    ) -> list[Case]:
        """As many variants of `samples` as the graph's cost allows."""
        arrays = (*self.cases[0].expected.values(), *self._samples[0].inputs.values())
        room = _VARIANTS_BYTES / max(sum(array.nbytes for array in arrays), 1)
        count = int(min(most, _VARIANTS_WORK / self._usual.work, room))
        if self._usual.work > cost.SECONDS_OF_WORK:
            count = 0
        tracked = progress.track(list(variants(samples, count, seed, far)), "Deriving samples")
        return [case for case in self._cases(tracked) if not case.only_finite]

    def evidence(self) -> Evidence:
        tried = self._sizes(*self.cases, *self.others, *self.swept)
        refused = [sizing.spelled(s) for s in self._refused if self.contract.admits(s)]
        unable = f"{'; '.join(refused[:3])} (the reference has no result there)"
        scales = self.cases[0].scales
        return Evidence(
            samples=len({digest(sample.inputs) for sample in self._samples}),
            sizes={axis: sorted({sizes[axis] for sizes in tried}) for axis in self._own},
            probes=tuple(probe.name for probe in self._probes),
            not_tried=tuple(
                dict.fromkeys([*self.not_tried, unable] if refused else self.not_tried)
            ),
            remarks=(*self.remarks, *(scales.remarks() if scales else ())),
        )

    def _sizes(self, *cases: Case) -> list[dict[str, int]]:
        return [self.contract.sizes_in(case.sample.inputs) for case in cases]

    def _cost(self, sizes: Sizes) -> cost.Cost:
        sizes = sizing.consistent(self.contract, self._own, sizes)
        return self._growth(sizes) if self._growth else self._usual

    def _add_size(self, sizes: Sizes, run: Runner | None) -> InputError | str | None:
        sizes = sizing.consistent(self.contract, self._own, sizes)
        if {**self._own, **sizes} in self._sizes(*self.cases, *self.others):
            return None
        if not self.affords(sizes):
            self.not_tried.append(f"{sizing.spelled(sizes)} (too costly)")
        elif problem := self._add(self.at(sizes), run or self._reference):
            self._refused.append(sizes)
            return problem
        return None

    def _add(self, sample: Sample, run: Runner) -> InputError | str | None:
        """Returns why the reference has no result for it, if it has none."""
        try:
            case = self._case(sample, run)
        except InputError as error:
            return error
        if case.only_finite:
            return "NaN"
        self.others.append(case)
        return None

    def _case(self, sample: Sample, run: Runner) -> Case:
        outputs = run(sample.inputs)
        has_holes = any(map(has_nan, outputs.values()))
        return Case(sample, outputs, self.cases[0].scales, only_finite=has_holes)

    def _cases(self, samples: Iterable[Sample]) -> list[Case]:
        """Of those that the reference can run."""
        found = []
        for sample in samples:
            with contextlib.suppress(InputError):
                found.append(self._case(sample, self._reference))
        return found

    def _affordable(self, wanted: Sizes) -> Sizes:
        """Shrinks these axes together, while the others keep their sizes."""
        sizes, share = wanted, 1.0
        while not self.affords(sizes) and share > 1e-6:
            share *= 0.8
            shrunk = {a: sizing.round_size(self.contract, a, share * n) for a, n in wanted.items()}
            sizes = {a: max(n, min(self._own[a], wanted[a])) for a, n in shrunk.items()}
        return sizes

    def _end_at_what_was_tried(self) -> None:
        tried = [s for s in self._sizes(*self.cases, *self.others) if self.contract.admits(s)]
        for axis, (smallest, usual, largest) in self.contract.axes.items():
            if (most := max((sizes[axis] for sizes in tried), default=largest)) < largest:
                shorter = smallest, min(usual, most), most
                self.contract = self.contract.with_ranges({axis: shorter})
                self.remarks.append(
                    f"The contract ends at {axis} {most}, since {largest} is too costly to try "
                    "unasked. To verify that size, add a sample of it."
                )

    def _find_steps(self) -> bool:
        """A model that halves an image five times may do only multiples of 32."""
        before = self.contract
        for axis in self.contract.axes:
            alone = (s for s in self._refused if all(a == axis or s[a] == self._own[a] for a in s))
            failed = {s[axis] for s in alone if axis in s and self.contract.admits(s)}
            known = [sizes[axis] for sizes in self._sizes(*self.cases)]
            for step in sizing.possible_steps(self.contract, axis, known) if failed else ():
                grid = range(before.axes[axis][0], before.axes[axis][2] + 1, step)
                runs = (self._cases([self.at({axis: n})]) for n in grid[1 : 1 + _STEPS_TRIED])
                if not any(size in grid for size in failed) and all(runs):
                    steps = {**self.contract.steps, axis: step}
                    self.contract = replace(self.contract, steps=steps)
                    break
        for cases in (self.others, self.swept) if self.contract != before else ():
            cases[:] = [case for case in cases if self.contract.admits(*self._sizes(case))]
        return self.contract != before


def graph_reference(model: ir.Model) -> tuple[Runner, Nudged]:
    run = runner_for(model)
    return run, partial(nudged, run)


def trials_of(
    model: ir.Model,
    samples: Sequence[Sample],
    contract: Contract,
    known: Results | None = None,
    measuring: Callable[[Arrays], Arrays | None] | None = None,
    held_out: Iterable[Sample] = (),
) -> Trials:
    """With a prepared FP32 graph as the reference. What is `known` of it is not run again.

    `measuring` is shown each sample and size first, and may give the result.
    """
    run, disturbed = graph_reference(model)

    def reference(inputs: Arrays) -> Arrays:
        return (known and known.get(inputs)) or run(inputs)

    def measured(inputs: Arrays) -> Arrays:
        return (measuring and measuring(inputs)) or reference(inputs)

    cases = record(measured, samples, "Running the FP32 graph")
    trials = Trials(cases, (reference, disturbed), contract, model)
    trials.held_out.update(held_out)
    trials.cover_the_ranges(measured)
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
