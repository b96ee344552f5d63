"""The whole of a gate: the contract, the samples and sizes, the probes, and what all that shows."""

import math
from collections.abc import Sequence
from dataclasses import replace

from enginesmith.common.base import progress
from enginesmith.common.base.arrays import Arrays, Runner, Sample
from enginesmith.common.base.errors import EnginesmithError
from enginesmith.common.gates import spread
from enginesmith.common.gates.coverage import Criteria
from enginesmith.common.gates.gate import Case, Finding, Gate, attempt, judge
from enginesmith.common.gates.probes import lost_output, not_finite
from enginesmith.common.gates.trials import Trials, are_random
from enginesmith.common.graph.contract import Contract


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
    if found.gate.status == "passed":
        for probe in progress.track(trials.probes, "Trying the probes"):
            if problem := lost_on(probe, candidate, trials):
                reason = f"{problem} on the probe {probe.name!r}, where the reference is finite"
                gate = replace(found.gate, status="failed", reason=reason)
                found = replace(found, gate=gate, inputs=probe.inputs, cause="probe")
                break
    evidence = trials.evidence()
    if unread:
        remark = f"No metric reads {', '.join(unread)}, so {metrics[-1].name} judges that."
        evidence = replace(evidence, remarks=(*evidence.remarks, remark))
    return replace(found, gate=replace(found.gate, evidence=evidence))


def with_outlook(
    found: Finding, trials: Trials, derived: Sequence[Case], candidate: Runner, criteria: Criteria
) -> Finding:
    """Adds to a pass its margin, and what the `derived` samples say of further inputs."""
    if found.gate.status != "passed" or (evidence := found.gate.evidence) is None:
        return found
    metrics, _ = criteria.covering(trials.cases)
    tracked = progress.track(derived, "Checking derived samples")
    own = zip(trials.cases, found.errors, strict=False)
    errors = [
        *(error for case, error in own if case not in trials.fitted),
        *(attempt(candidate, c, metrics) for c in tracked),
    ]
    used = [f.limit_used for f in found.gate.figures if 0 < f.limit < math.inf]
    expected = spread.share_within(errors, max(evidence.samples - len(trials.fitted), 1))
    evidence = replace(
        evidence,
        derived=len(derived),
        margin=1 - max(used) if used else None,
        expected_share=None if are_random(trials.cases) else expected,
        not_tried=(*evidence.not_tried, *["samples derived from these"] * (not derived)),
    )
    return replace(found, gate=replace(found.gate, evidence=evidence))


def has_margin(found: Finding) -> bool:
    """Whether nine in ten inputs like those tried would leave room for real hardware."""
    return spread.likely_error(found.errors) <= 1 - spread.HARDWARE_MARGIN


def lost_on(probe: Sample, candidate: Runner, trials: Trials) -> str | None:
    """What goes wrong on a probe that the reference copes with."""
    try:
        outputs: Arrays = candidate(probe.inputs)
    except EnginesmithError as error:
        wanted = trials.on_probe(probe)
        return str(error) if wanted and not not_finite(wanted) else None
    lost = lost_output(trials.on_probe(probe), outputs) if not_finite(outputs) else None
    return lost and f"output {lost!r} holds NaN or an infinity"


def _misstated(trials: Trials, claims: Contract) -> str | None:
    """A shape that the reference misstates in the same way is not the candidate's fault."""
    for case in (*trials.cases, *trials.others):
        for name in claims.misstated(case.expected) - trials.contract.misstated(case.expected):
            return (
                f"its output {name!r} is declared as {claims.outputs[name]}, and has the shape "
                f"{case.expected[name].shape} on {case.sample.name}"
            )
    return None
