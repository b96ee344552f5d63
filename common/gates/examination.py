"""The whole of a gate: the contract, the samples and sizes, the probes, and what all that shows."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import replace

from enginesmith.common.base import progress
from enginesmith.common.base.arrays import Runner
from enginesmith.common.base.errors import InputError
from enginesmith.common.gates.coverage import Criteria
from enginesmith.common.gates.gate import Case, Finding, Gate, attempt, judge, lost_values
from enginesmith.common.gates.inputs.independence import proven_share
from enginesmith.common.gates.metrics import Metric
from enginesmith.common.gates.probing import Probing
from enginesmith.common.gates.trials import Trials, are_random
from enginesmith.common.graph.contract import Contract

# Derived samples are not real inputs, so a few may miss. A planner aims at one in ten.
_MOST_MISSING = 0.25


def may_miss(derived: int) -> int:
    """Of so many derived samples."""
    return max(int(_MOST_MISSING * derived), 1)


def examine(
    names: tuple[str, str],
    trials: Trials,
    candidate: Runner,
    claims: Contract,
    criteria: Criteria,
    may_round: bool = False,
) -> Finding:
    """`names` are the gate's own and what it compares, and `claims` is the candidate's contract."""
    if problem := trials.contract.broken_by(claims, may_round) or _misstated(trials, claims):
        return Finding(Gate(*names, "failed", reason=problem), cause="contract")
    metrics, unread = criteria.covering(trials.cases)
    found = judge(*names, [*trials.cases, *trials.others], candidate, metrics)
    evidence = trials.evidence()
    if found.gate.status == "passed":
        probing = trials.probing(metrics, criteria.rounds)
        found = with_probes(found, probing, candidate)
        if probing.excused:
            cases = ", ".join(itertools.islice(probing.excused, 3))
            unjudged = f"the usual limits on {cases}, where the reference itself is unstable"
            evidence = replace(evidence, not_tried=(*evidence.not_tried, unjudged))
    if unread:
        remark = f"No metric reads {', '.join(unread)}, so {metrics[-1].name} judges that."
        evidence = replace(evidence, remarks=(*evidence.remarks, remark))
    if found.gate.status == "passed" and trials.used is not None and not are_random(trials.cases):
        share = proven_share([case.sample for case in trials.cases], trials.used)
        evidence = replace(evidence, expected_share=share)
    return replace(found, gate=replace(found.gate, evidence=evidence))


def with_probes(found: Finding, probing: Probing, candidate: Runner) -> Finding:
    """Fails a pass at the first probe that the file misses."""
    for case in progress.track(probing.cases, "Trying the probes"):
        if problem := probing.miss(case, candidate):
            gate = replace(found.gate, status="failed", reason=f"{problem} on {case.sample.name}")
            return replace(found, gate=gate, inputs=case.sample.inputs, cause="probe")
    return found


def with_derived(
    found: Finding,
    derived: Sequence[Case],
    candidate: Runner,
    metrics: Sequence[Metric],
    nudged: Sequence[Runner] = (),
) -> Finding:
    """Fails a pass that does not hold on the `derived` samples, and otherwise adds its margin.

    `nudged` is the reference with its weights' last bits moved, for a graph that makes a choice.
    Where that alone flips the choice, no narrow file could do better.
    """
    assert found.gate.evidence is not None
    used = [f.limit_used for f in found.gate.figures if 0 < f.limit < math.inf]
    not_tried = found.gate.evidence.not_tried + (() if derived else ("derived samples",))
    evidence = replace(found.gate.evidence, derived=len(derived), not_tried=not_tried)

    def failed(reason: str, case: Case) -> Finding:
        gate = replace(found.gate, status="failed", reason=reason, evidence=evidence)
        return replace(found, gate=gate, inputs=case.sample.inputs)

    missed: dict[Case, str] = {}
    for case in progress.track(derived, "Checking derived samples"):
        try:
            comparison = case.compared(candidate)
        except InputError as error:  # Rounding can send an index out of bounds.
            return failed(f"{str(error).rstrip('.')} on {case.sample.name}", case)
        if lost := lost_values(comparison):
            return failed(f"{lost} on {case.sample.name}", case)
        if problem := case.miss_in(comparison, metrics):
            missed[case] = problem
    most, firm = may_miss(len(derived)), list(missed)
    if len(missed) > most:
        firm = [case for case in missed if all(attempt(run, case, metrics) <= 1 for run in nudged)]
        tied = (
            f"{len(missed)} of {len(derived)} derived samples miss the limits. On "
            f"{len(missed) - len(firm)} of them the reference's own choice is a near tie."
        )
        evidence = replace(evidence, remarks=(*evidence.remarks, tied)) if nudged else evidence
    if len(firm) > most:
        case, problem = firm[0], missed[firm[0]]
        count = f"{len(missed)} of {len(derived)} derived samples miss the limits"
        return failed(f"{count}: {problem} on {case.sample.name}", case)
    # Samples prove nothing of like inputs, if those that were made from them say otherwise.
    share = evidence.expected_share
    is_borne_out = share is not None and len(missed) <= (1 - share) * len(derived)
    evidence = replace(
        evidence,
        margin=1 - max(used) if used else None,
        expected_share=share if is_borne_out else None,
    )
    return replace(found, gate=replace(found.gate, evidence=evidence))


def _misstated(trials: Trials, claims: Contract) -> str | None:
    """A shape that the reference misstates in the same way is not the candidate's fault."""
    for case in (*trials.cases, *trials.others, *trials.swept):
        for name in claims.misstated(case.expected) - trials.contract.misstated(case.expected):
            return (
                f"its output {name!r} is declared as {claims.outputs[name]}, and has the shape "
                f"{case.expected[name].shape} on {case.sample.name}"
            )
    return None
