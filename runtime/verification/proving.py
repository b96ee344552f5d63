"""Judges a loaded file by its set's test vectors, on the machine that will run it."""

import dataclasses
import functools
import math
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from enginesmith.common.base.arrays import Arrays, Runner, Sample
from enginesmith.common.base.errors import InputError, StageError
from enginesmith.common.gates.accuracy import accuracy_drop
from enginesmith.common.gates.coverage import Criteria
from enginesmith.common.gates.evidence import Evidence
from enginesmith.common.gates.examination import with_probes
from enginesmith.common.gates.gate import Case, Figure, Finding, Gate, judge, made_up, with_scales
from enginesmith.common.gates.inputs import sizes
from enginesmith.common.gates.metrics import Metric, relative_error
from enginesmith.common.gates.probing import Probing
from enginesmith.common.graph.chance import first_random
from enginesmith.common.graph.contract import Contract
from enginesmith.common.graph.files import load_model
from enginesmith.common.graph.modules import label
from enginesmith.common.graph.prepare import prepare
from enginesmith.common.runners.choose import runner_for
from enginesmith.common.runners.nudging import nudged
from enginesmith.runtime.kinds import Kind
from enginesmith.runtime.model import Model
from enginesmith.runtime.verification.passes import Memo, place_of
from enginesmith.runtime.verification.recording import Recorder, Subject, ends
from enginesmith.runtime.verification.vectors import (
    StoredMetric,
    Strictness,
    Suite,
    Vector,
    VectorFile,
    writing,
)
from enginesmith.runtime.verified import FileSet
from enginesmith.trt.profiles import profile_for, ranges_of


class NoVectorsError(StageError):
    """The set's vectors are not as its report says, so none of its files can be tried."""


def memo_of(files: FileSet, model: Model) -> Memo:
    roles = ("fp32", "weights", "vectors", "samples")
    others = [file.sha256 for file in files.whole.files.values() if file.role in roles]
    own = files.report.files.get(model.path.name)
    return Memo([own.sha256 if own else str(model.path), *others], place_of(model))


class Prover:
    """For one graph of a set."""

    def __init__(self, files: FileSet, kinds: Sequence[Kind]) -> None:
        self._files = files
        self._kind = next((kind for kind in kinds if kind.name == files.whole.kind), None)
        self._fp32 = files.fp32 if files.fp32 and files.fp32.exists() else None

    def judge(self, names: tuple[str, str], model: Model, rounds: bool) -> Gate:
        """`rounds` is false for a file that is FP32 throughout."""
        if isinstance(found := self._stored, str):
            return Gate(*names, "not run", reason=found)
        file, suite = found
        stored = suite.rounded if rounds else suite.exact
        cases, left = self._cases(file, suite, model, rounds)
        real = [case for case, use in cases if use in ("sample", "end")]
        unusual = [case for case, use in cases if use in ("probe", "noise")]
        if not real and not any(use == "noise" for _, use in cases):
            return Gate(*names, "not run", reason="no test vector has sizes that it takes")
        criteria = self._criteria(file, suite, stored, suite.strictness if rounds else "fp32")
        metrics, _ = criteria.covering(real or unusual)
        held, model.holds_to_ranges = model.holds_to_ranges, False
        try:
            passed = Finding(Gate(*names, "passed"))
            finding = judge(*names, real, model.with_own_floats, metrics) if real else passed
            probing = Probing(unusual, metrics, rounds, self._nudged if self._fp32 else None)
            if finding.gate.status == "passed":
                finding = with_probes(finding, probing, model.with_own_floats)
        finally:
            model.holds_to_ranges = held
        tried = [model.contract.sizes_in(case.sample.inputs) for case, _ in cases]
        remarks = [f"It ran on {place_of(model)}."]
        remarks += [] if real else ["The set has no samples, so these inputs are made up."]
        evidence = Evidence(
            samples=sum(use == "sample" for _, use in cases),
            sizes={axis: sorted({each[axis] for each in tried}) for axis in tried[0]},
            probes=tuple(case.sample.name for case in unusual),
            not_tried=(*suite.not_stored, *left),
            remarks=(*remarks, *model.session.notes),
        )
        figures = _with_predictions(finding.gate.figures, stored)
        return dataclasses.replace(finding.gate, figures=figures, evidence=evidence)

    @functools.cached_property
    def reference(self) -> Runner | None:
        return runner_for(self._fp32) if self._fp32 else None

    @functools.cached_property
    def _stored(self) -> tuple[VectorFile, Suite] | str:
        """Or why the graph has none."""
        for file in vector_files(self._files):
            if (suite := file.index.graphs.get(self._files.graph)) and suite.vectors:
                return file, suite
        if self._fp32 is None:
            return "the set has no test vectors, and no FP32 graph to compare with"
        graph = load_model(self._fp32)
        if node := first_random(graph):
            return f"the {label(node)} draws random numbers, and a GPU's cannot be set"
        narrow = self._files.narrow if self._files.narrow and self._files.narrow.exists() else None
        contract = self._files.contract() or Contract.of(graph)
        self._scratch = tempfile.TemporaryDirectory()  # An earlier release's set gets them now.
        with writing(path := Path(self._scratch.name, "vectors.zip")) as writer:
            suite = Recorder(Subject(self._fp32, narrow, contract)).made_up(writer)
        return (VectorFile(path), suite) if suite.vectors else "no test vector could be made up"

    def _cases(
        self, file: VectorFile, suite: Suite, model: Model, rounds: bool
    ) -> tuple[list[tuple[Case, str]], list[str]]:
        """Each with its use, and the names of those that cannot be tried."""
        found: list[tuple[Case, str]] = []
        left = []
        samples = [sample_of(file, vector) for vector in suite.vectors]
        for vector, sample in zip(suite.vectors, samples, strict=True):
            limits = vector.limits if rounds else {}
            if not _takes(model, sample):
                continue
            if vector.expected is not None:
                found.append((Case(sample, file.get(vector.expected), limits=limits), vector.use))
            elif self.reference and model.path != self._fp32:
                found.append(
                    (Case(sample, self.reference(sample.inputs), limits=limits), vector.use)
                )
            else:
                left.append(f"{vector.name} (only the FP32 graph could give its result)")
        first = suite.vectors[0].use
        usual = [s for s, v in zip(samples, suite.vectors, strict=True) if v.use == first]
        known = [model.contract.sizes_in(case.sample.inputs) for case, _ in found]
        for end in self._ends(usual, model):
            if (own := model.contract.sizes_in(end.inputs)) in known or not _takes(model, end):
                continue
            known.append(own)
            if self.reference and model.path != self._fp32:
                use = "end" if first == "sample" else "probe"
                found.append((Case(end, self.reference(end.inputs)), use))
            elif model.session.profiles:
                left.append(f"{end.name} (only the FP32 graph could give its result)")
        typical = [case for case, use in found if use == first] or [case for case, _ in found]
        scales = with_scales(typical)[0].scales if typical else None
        scaled = ((dataclasses.replace(case, scales=scales), use) for case, use in found)
        return [(made_up(c) if use in ("probe", "noise") else c, use) for c, use in scaled], left

    def _ends(self, samples: Sequence[Sample], model: Model) -> Iterator[Sample]:
        """Those of each of an engine's profiles, as far as the contract goes."""
        whole = model.contract
        for profile in model.session.profiles or [{}]:
            ranges = {}
            for axis, wanted in ({**whole.axes} | ranges_of(whole, [profile])).items():
                grid = whole.sizes_of(axis) if axis in whole.axes else range(wanted[2] + 1)
                if inside := range(*_overlap(grid, wanted)):
                    ranges[axis] = (
                        inside[0],
                        min(inside, key=lambda n: abs(n - wanted[1])),
                        inside[-1],
                    )
            own = dataclasses.replace(whole, axes=ranges)
            usual = sizes.stretched(samples, own, {axis: r[1] for axis, r in ranges.items()})
            if _takes(model, samples[0]):
                yield from ends(samples, own)
            else:
                yield from (usual, *ends([usual], own))

    def _criteria(
        self, file: VectorFile, suite: Suite, stored: Sequence[StoredMetric], strictness: Strictness
    ) -> Criteria:
        own: Mapping[str, Metric] = {}
        if any(metric.source == "kind" for metric in stored):
            if self._kind is None:
                raise StageError(f"The metrics of {self._files.whole.kind!r} are not installed.")
            settings = suite.settings | file.get(suite.arrays)
            own = {metric.name: metric for metric in self._kind.metrics(settings, strictness)}
        return criteria_of(stored, own)

    def _nudged(self, inputs: Arrays, seed: int, rounds: bool) -> Arrays:
        assert self._fp32 is not None
        return nudged(runner_for(prepare(load_model(self._fp32))), inputs, seed, rounds)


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


def sample_of(file: VectorFile, vector: Vector) -> Sample:
    return Sample(vector.name, file.get(vector.inputs), file.get(vector.labels).get("labels"))


def criteria_of(stored: Sequence[StoredMetric], own: Mapping[str, Metric]) -> Criteria:
    """`own` are the kind's metrics. One that needs the samples is absent without them."""
    metrics, default = [], None
    for each in stored:
        if each.source == "others":
            default = relative_error(each.limit, each.name)
        elif each.source == "relative":
            metrics.append(relative_error(each.limit, each.name))
        elif each.source == "accuracy":
            metrics.append(accuracy_drop(each.limit, each.output))
        elif each.name in own:
            metrics.append(dataclasses.replace(own[each.name], limit=each.limit))
    return Criteria(metrics, default)


def _with_predictions(
    figures: Sequence[Figure], stored: Sequence[StoredMetric]
) -> tuple[Figure, ...]:
    predicted = {metric.name: metric.predicted for metric in stored}
    return tuple(dataclasses.replace(f, predicted=predicted.get(f.metric)) for f in figures)


def _overlap(grid: range, wanted: tuple[int, int, int]) -> tuple[int, int, int]:
    steps = max(math.ceil((wanted[0] - grid.start) / grid.step), 0)
    return grid.start + steps * grid.step, min(grid.stop, wanted[2] + 1), grid.step


def _takes(model: Model, sample: Sample) -> bool:
    """An engine may have been built for less than the contract's range."""
    try:
        profile_for(model.session.profiles, {name: a.shape for name, a in sample.inputs.items()})
    except InputError:
        return False
    return True
