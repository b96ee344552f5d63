"""Judges a graph, whoever made it, against an FP32 one, with real rounding."""

import functools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import onnx_ir as ir

from enginesmith.common.base import progress
from enginesmith.common.base.arrays import Arrays, Sample
from enginesmith.common.base.errors import InputError
from enginesmith.common.gates.coverage import Criteria
from enginesmith.common.gates.examination import examine, with_derived
from enginesmith.common.gates.gate import Figure, Finding, Gate
from enginesmith.common.gates.probing import NUDGES
from enginesmith.common.gates.results import Results
from enginesmith.common.gates.trials import Trials
from enginesmith.common.graph.choices import choices_after
from enginesmith.common.graph.contract import Contract, carried_in
from enginesmith.common.graph.files import load_model, types_in
from enginesmith.common.graph.modules import label
from enginesmith.common.graph.prepare import prepare
from enginesmith.common.graph.products import is_standard
from enginesmith.common.graph.validate import checker_rejection
from enginesmith.common.precision.diagnosis import diagnose
from enginesmith.common.precision.formats import BF16, FP16, Format, Scaled
from enginesmith.common.precision.share import Share, float_format_of, formats_in, share_of
from enginesmith.common.quantisation.diagnosis import diagnose_quantised
from enginesmith.common.report.report import Precision, Report
from enginesmith.common.runners.choose import is_quantised
from enginesmith.common.runners.onnx_runtime import runtime_rejection
from enginesmith.common.runners.survey import Survey

_CHOICES_NAMED = 3


def comparing(narrow: Format) -> str:
    return f"{narrow} ONNX (emulated rounding) against FP32 ONNX"


def with_remarks(found: Finding, remarks: Iterable[str]) -> Finding:
    assert found.gate.evidence is not None
    evidence = replace(found.gate.evidence, remarks=(*found.gate.evidence.remarks, *remarks))
    return replace(found, gate=replace(found.gate, evidence=evidence))


class GraphGate:
    """One file, and what was measured of it while it was judged.

    Our own files must pass the full checker, and keep every type. Other converters' need only
    load, since theirs often have unsorted nodes, and they may take and give 16-bit floats.
    """

    def __init__(
        self,
        reference: tuple[Path, ir.Model],
        path: Path,
        narrow: Format,
        typical: Sequence[Sample],
        compares: str | None = None,
    ) -> None:
        """`reference` is a file and its prepared model. `compares` describes a file not ours.

        Its share and its ranges are measured on the `typical` samples.
        """
        (self._source, self._reference), self._path, self._narrow = reference, path, narrow
        self._ours, self._names = compares is None, (narrow.name, compares or comparing(narrow))
        self._carried = carried_in(self._reference)  # Even ours may have these in FP16.
        self._inherited: str | None = None  # A checker's error that the reference has too
        self._worst: Arrays | None = None
        self._has_run = False
        self._typical = [sample.inputs for sample in typical]
        self.results = Results()
        # The file, as it is read back. A planner's trial is of the same, and is not run again.
        self.run = self.results.keeping(self._run)

    @functools.cached_property
    def _survey(self) -> Survey:
        return Survey(prepare(load_model(self._path)))

    def _run(self, inputs: Arrays) -> Arrays:
        is_typical = any(inputs is own for own in self._typical)
        return self._survey(inputs) if is_typical else self._survey.interpreter(inputs)

    def judge(self, trials: Trials, criteria: Criteria) -> Finding:
        with progress.task(f"Validating the {self._narrow} file"):
            if problem := self._invalidity():
                return Finding(Gate(*self._names, "failed", reason=problem), cause="file")
            survey, model = self._survey, self._survey.interpreter.model
        claims = Contract.of(model)
        halves = _in_fp16(claims, self._carried)
        broken = trials.contract.in_fp16(halves).broken_by(claims) if self._ours else None
        if broken:
            return Finding(Gate(*self._names, "failed", reason=broken), cause="contract")
        found = examine(self._names, trials, self.run, claims, criteria, may_round=True)
        if found.gate.status == "passed":
            # What a file was calibrated on flatters it.
            fitted = trials.used if trials.used and isinstance(self._narrow, Scaled) else ()
            samples = [case.sample for case in trials.cases]
            unseen = [sample for sample in samples if sample not in fitted] or samples
            metrics, _ = criteria.covering(trials.cases)
            nudged = list(map(trials.nudged, range(NUDGES))) if _choices(survey) else []
            derived = trials.derived(unseen, seed=1)
            found = with_derived(found, derived, survey.interpreter, metrics, nudged)
        self._has_run = bool(survey.runs)
        self._worst = found.inputs if found.gate.status == "failed" else None
        if found.gate.status == "failed":
            return found
        return with_remarks(found, self._remarks(survey, claims, trials.contract))

    def _invalidity(self) -> str | None:
        if self._ours and (problem := checker_rejection(self._path)):
            if not checker_rejection(self._source):
                return problem
            self._inherited = problem
        problem = runtime_rejection(self._path)
        lacks_a_kernel = problem and "NOT_IMPLEMENTED" in problem
        if lacks_a_kernel and BF16.dtype in types_in(load_model(self._path)):
            return None  # Its CPU provider has hardly any BF16 kernel. The emulation runs the file.
        if problem and self._ours and (theirs := runtime_rejection(self._source)):
            raise InputError(theirs)
        return problem

    @property
    def largest_unconverted(self) -> ir.Node | None:
        """Of the nodes in another format, the one with the most multiply-adds, or values."""
        survey = self._survey
        work = survey.macs if survey.macs.total() else survey.elements
        wide = (node for node, found in formats_in(survey).items() if found != self._narrow)
        return max((n for n in wide if n.op_type != "Cast"), key=work.__getitem__, default=None)

    @property
    def share(self) -> Share:
        return share_of(self._survey, self._narrow)

    def with_share(self, found: Finding, least: float) -> Finding:
        """Fails a file that has too little of its work in the narrow format."""
        name = "fp32_share" if self._narrow == FP16 else f"not_{self._narrow.name}_share"
        figure = Figure(name, round(1 - self.share.value, 9), round(1 - least, 9))
        gate = replace(found.gate, figures=(*found.gate.figures, figure))
        if not figure.passed:
            gate = replace(gate, status="failed", reason=str(figure))
        return replace(found, gate=gate, cause="share")

    def enter(self, report: Report, gate: Gate) -> Gate:
        """Adds what was measured to the report. A gate that failed gets the node at fault."""
        if not self._has_run:
            return gate
        model, share = self._survey.interpreter.model, self.share
        casts = sum(node.op_type == "Cast" for node in model.graph.all_nodes())
        shares = dict(share.by_format)
        facts = Precision("given", shares.get(FP16.name, 0.0), casts, format=self._narrow.name)
        facts = replace(facts, share_of=share.of, not_counted=share.not_counted)
        halves = _in_fp16(Contract.of(model), self._carried)
        report.precision = replace(facts, shares=shares, fp16_tensors=halves)
        report.details.show_nodes(self._survey)
        if self._worst is not None:
            with progress.task("Looking for the first node that went wrong"):
                if cause := self._cause(model, self._worst):
                    return replace(gate, reason=f"{gate.reason}. {cause.rstrip('.')}")
        return gate

    def _cause(self, model: ir.Model, inputs: Arrays) -> str | None:
        found = is_quantised(model) and diagnose_quantised(self._reference, model, inputs)
        return found or diagnose(self._reference, model, inputs, float_format_of(model))

    def _remarks(self, survey: Survey, claims: Contract, wanted: Contract) -> Iterator[str]:
        rounding = _rounding(survey)
        if not rounding and self._ours:
            yield f"Nothing was converted: no node of this graph is {self._narrow}."
        if self._inherited:
            yield f"As its source does, {self._inherited.rstrip('.')}. ONNX Runtime runs both."
        if fused := sorted({node.op_type for node in rounding if not is_standard(node)}):
            yield f"Only the results of {', '.join(fused)} were rounded, and not their insides."
        if choices := list(map(label, _choices(survey))):
            named, more = ", the ".join(choices[:_CHOICES_NAMED]), choices[_CHOICES_NAMED:]
            named += f", and {len(more)} more" if more else ""
            yield (
                f"Rounding can flip the choice made by the {named}. An input with a near tie "
                "there may be far outside the limits."
            )
        specs = {**claims.inputs, **claims.outputs}
        for name, spec in {**wanted.inputs, **wanted.outputs}.items():
            if specs[name].dtype != spec.dtype and name not in self._carried:
                yield f"Its {name!r} is {specs[name].dtype}, where the reference has {spec.dtype}."
        if halves := _in_fp16(claims, self._carried):
            count = len(self._carried)
            yield f"Of the {count} tensors that go from call to call, {len(halves)} are FP16."


def _rounding(survey: Survey) -> set[ir.Node]:
    narrow = {node for node, dtype in survey.types.items() if dtype.itemsize < 4}
    return narrow | {node for node in survey.reached if node.op_type == "QuantizeLinear"}


def _choices(survey: Survey) -> list[ir.Node]:
    return choices_after(survey.interpreter.model, _rounding(survey))


def _in_fp16(claims: Contract, names: Sequence[str]) -> tuple[str, ...]:
    specs = {**claims.inputs, **claims.outputs}
    return tuple(name for name in names if name in specs and specs[name].dtype.name == "float16")
