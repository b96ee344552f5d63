"""Judges a loaded file by its set's test vectors, on the machine that will run it."""

import bisect
import functools
import tempfile
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from enginesmith.common.base.arrays import Arrays, Runner, Sample
from enginesmith.common.base.errors import InputError, StageError
from enginesmith.common.gates.accuracy import accuracy_drop
from enginesmith.common.gates.coverage import Criteria
from enginesmith.common.gates.evidence import Evidence
from enginesmith.common.gates.examination import with_probes
from enginesmith.common.gates.gate import Case, Finding, Gate, judge, made_up, with_scales
from enginesmith.common.gates.inputs import sizes
from enginesmith.common.gates.metrics import Metric, relative_error
from enginesmith.common.gates.probing import Probing
from enginesmith.common.graph.contract import Contract
from enginesmith.common.graph.files import load_model
from enginesmith.common.graph.prepare import prepare
from enginesmith.common.runners.choose import runner_for
from enginesmith.common.runners.nudging import nudged
from enginesmith.runtime.choices import Choice
from enginesmith.runtime.kinds import Kind, kind_named
from enginesmith.runtime.model import Model
from enginesmith.runtime.verification.gates import why_random, with_predictions
from enginesmith.runtime.verification.passes import place_of
from enginesmith.runtime.verification.recording import Recorder, Subject, ends
from enginesmith.runtime.verification.vectors import (
    MADE_UP,
    StoredMetric,
    Suite,
    VectorFile,
    writing,
)
from enginesmith.runtime.verified import FileSet
from enginesmith.trt.profiles import profile_for, ranges_of

_NO_RESULT = "{} (only the FP32 graph could give its result)"


class NoVectorsError(StageError):
    """The set's vectors are not as its report says, so none of its files can be tried."""


class VectorGate:
    """For the files of one graph of a set."""

    def __init__(self, files: FileSet, kinds: Sequence[Kind]) -> None:
        self._files, self._kind = files, kind_named(files.whole.kind, kinds)
        self._fp32 = files.fp32 if files.fp32 and files.fp32.exists() else None

    def judge(self, choice: Choice, model: Model) -> Gate:
        if isinstance(self._vectors, str):
            return Gate(*choice.gate, "not run", reason=self._vectors)
        (file, suite), rounds = self._vectors, choice.rounds
        uses, not_tried = self._cases(file, suite, model, rounds)
        real = [case for case in uses if uses[case] not in MADE_UP]
        unusual = [case for case in uses if uses[case] in MADE_UP]
        if not real and "noise" not in uses.values():
            return Gate(*choice.gate, "not run", reason="no test vector has sizes that it takes")
        stored = suite.rounded if rounds else suite.exact
        needs_kind = any(metric.source == "kind" for metric in stored)
        own = self._kinds_metrics(file, suite, rounds) if needs_kind else ()
        metrics, _ = criteria_of(stored, own).covering(real or unusual)
        held, model.holds_to_ranges = model.holds_to_ranges, False
        try:
            passed = Finding(Gate(*choice.gate, "passed"))
            found = judge(*choice.gate, real, model.with_own_floats, metrics) if real else passed
            if found.gate.status == "passed":
                probing = Probing(unusual, metrics, rounds, self._nudged if self._fp32 else None)
                found = with_probes(found, probing, model.with_own_floats)
        finally:
            model.holds_to_ranges = held
        tried = [model.contract.sizes_in(case.sample.inputs) for case in uses]
        remarks = [f"It ran on {place_of(model)}."]
        remarks += [] if real else ["The set has no samples, so these inputs are made up."]
        evidence = Evidence(
            samples=list(uses.values()).count("sample"),
            sizes={axis: sorted({each[axis] for each in tried}) for axis in tried[0]},
            probes=tuple(case.sample.name for case in unusual),
            not_tried=(*suite.not_stored, *not_tried),
            remarks=(*remarks, *model.session.notes),
        )
        predicted = {metric.name: metric.predicted for metric in stored}
        return with_predictions(replace(found.gate, evidence=evidence), predicted)

    @functools.cached_property
    def _reference(self) -> Runner:
        assert self._fp32 is not None
        return runner_for(self._fp32)

    def _nudged(self, inputs: Arrays, seed: int, rounds: bool) -> Arrays:
        assert self._fp32 is not None
        return nudged(runner_for(prepare(load_model(self._fp32))), inputs, seed, rounds)

    @functools.cached_property
    def _vectors(self) -> tuple[VectorFile, Suite] | str:
        """Or why the graph has none."""
        for file in vector_files(self._files):
            if (suite := file.index.graphs.get(self._files.graph)) and suite.vectors:
                return file, suite
        if self._fp32 is None:
            return "the set has no test vectors, and no FP32 graph to compare with"
        if reason := why_random(graph := load_model(self._fp32)):
            return reason
        narrow = self._files.narrow if self._files.narrow and self._files.narrow.exists() else None
        contract = self._files.contract() or Contract.of(graph)
        self._scratch = tempfile.TemporaryDirectory()  # An earlier release's set gets them now.
        with writing(path := Path(self._scratch.name, "vectors.zip")) as writer:
            suite = Recorder(Subject(self._fp32, narrow, contract)).made_up(writer)
        return (VectorFile(path), suite) if suite.vectors else "no test vector could be made up"

    def _cases(
        self, file: VectorFile, suite: Suite, model: Model, rounds: bool
    ) -> tuple[dict[Case, str], list[str]]:
        """Each with its use, and the names of those that cannot be tried."""
        uses, not_tried = dict[Case, str](), []
        has_reference, first = self._fp32 not in (None, model.path), suite.vectors[0].use
        samples = list(map(file.sample, suite.vectors))
        for vector, sample in zip(suite.vectors, samples, strict=True):
            if not _takes(model, sample):
                continue
            if vector.expected is None and not has_reference:
                not_tried.append(_NO_RESULT.format(vector.name))
                continue
            expected = file.get(vector.expected or {}) or self._reference(sample.inputs)
            uses[Case(sample, expected, limits=vector.limits if rounds else {})] = vector.use
        usual = [s for s, vector in zip(samples, suite.vectors, strict=True) if vector.use == first]
        known = [model.contract.sizes_in(case.sample.inputs) for case in uses]
        for end in _profile_ends(usual, model):
            if (own := model.contract.sizes_in(end.inputs)) in known or not _takes(model, end):
                continue
            known.append(own)
            if has_reference:
                uses[Case(end, self._reference(end.inputs))] = (
                    "end" if first == "sample" else "probe"
                )
            elif model.session.profiles:
                not_tried.append(_NO_RESULT.format(end.name))
        typical = [case for case in uses if uses[case] == first] or list(uses)
        scales = with_scales(typical)[0].scales if typical else None
        scaled = ((replace(case, scales=scales), use) for case, use in uses.items())
        return {made_up(case) if use in MADE_UP else case: use for case, use in scaled}, not_tried

    def _kinds_metrics(self, file: VectorFile, suite: Suite, rounds: bool) -> Sequence[Metric]:
        if self._kind is None:
            raise StageError(f"The metrics of {self._files.whole.kind!r} are not installed.")
        settings = suite.settings | file.get(suite.arrays)
        return self._kind.metrics(settings, suite.strictness if rounds else "fp32")


def vector_files(files: FileSet) -> list[VectorFile]:
    """The user's samples first."""
    whole = FileSet(files.whole, files.path, files.whole)
    paths = *whole.named("samples"), *whole.named("vectors")
    if problems := whole.problems(paths):
        raise NoVectorsError(
            f"The set cannot be verified on this machine: {problems[0]}. Copy it again with its "
            "test vectors. To ship a set with none of your samples, export with --vectors none."
        )
    return list(map(VectorFile, paths))


def criteria_of(stored: Sequence[StoredMetric], own: Sequence[Metric]) -> Criteria:
    """`own` are the kind's metrics. One that needs the samples is absent without them."""
    metrics, default, named = [], None, {metric.name: metric for metric in own}
    for each in stored:
        if each.source == "others":
            default = relative_error(each.limit, each.name)
        elif each.source == "relative":
            metrics.append(relative_error(each.limit, each.name))
        elif each.source == "accuracy":
            metrics.append(accuracy_drop(each.limit, each.output))
        elif each.name in named:
            metrics.append(replace(named[each.name], limit=each.limit))
    return Criteria(metrics, default)


def _profile_ends(samples: Sequence[Sample], model: Model) -> Iterator[Sample]:
    """Those of each of an engine's profiles, as far as the contract goes."""
    whole = model.contract
    for profile in model.session.profiles or [{}]:
        ranges = {}
        for axis, (low, best, high) in {**whole.axes, **ranges_of(whole, [profile])}.items():
            grid = whole.sizes_of(axis) if axis in whole.axes else range(high + 1)
            if inside := grid[bisect.bisect_left(grid, low) : bisect.bisect_right(grid, high)]:
                ranges[axis] = inside[0], min(inside, key=lambda n: abs(n - best)), inside[-1]
        own = replace(whole, axes=ranges)
        if _takes(model, samples[0]):
            yield from ends(samples, own)
        else:
            usual = sizes.stretched(samples, own, {axis: r[1] for axis, r in ranges.items()})
            yield from (usual, *ends([usual], own))


def _takes(model: Model, sample: Sample) -> bool:
    """An engine may have been built for less than the contract's range."""
    try:
        profile_for(model.session.profiles, {name: a.shape for name, a in sample.inputs.items()})
    except InputError:
        return False
    return True
