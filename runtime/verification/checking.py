"""`check REPORT`: gates every file of a set that can run on this machine, and records where."""

import contextlib
import dataclasses
import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from enginesmith.common.base.errors import EnginesmithError, StageError
from enginesmith.common.gates.evidence import Evidence
from enginesmith.common.gates.gate import Case, Gate, judge
from enginesmith.common.report.report import Pass, Report
from enginesmith.runtime.choices import Choice, choices
from enginesmith.runtime.kinds import Kind
from enginesmith.runtime.verification import updating
from enginesmith.runtime.verification.passes import in_turn, place_of
from enginesmith.runtime.verification.proving import (
    Prover,
    criteria_of,
    memo_of,
    sample_of,
    vector_files,
)
from enginesmith.runtime.verified import FileSet
from enginesmith.trt import machine


@dataclass(frozen=True)
class Verdict:
    choice: Choice
    gate: Gate
    tried: Pass | None = None  # None if the file did not run
    has_opened: bool = True


def verdict_on(choice: Choice, prover: Prover, backend: str, kinds: Sequence[Kind]) -> Verdict:
    """It is also what `load` then remembers."""
    try:
        if choice.device == "cuda" and not machine.gpus():
            raise StageError("it needs a GPU, and none is seen")
        model = choice.open(backend, kinds)
    except EnginesmithError as error:
        return Verdict(
            choice, Gate(*choice.gate, "not run", reason=str(error).rstrip(".")), None, False
        )
    with model:
        if (
            choice.role == "fp32"
            and choice.device == "cpu"
            and not choice.files.whole.named("vectors")
        ):
            reason = "the set has no test vectors, and this is its reference"
            return Verdict(choice, Gate(*choice.gate, "not run", reason=reason))
        memo = memo_of(choice.files, model)
        with in_turn(memo.folder):
            gate = prover.judge(choice.gate, model, choice.rounds)
            memo.keep() if gate.status == "passed" else memo.forget()
        digest = choice.files.report.files[choice.path.name].sha256
        tried = Pass(choice.path.name, digest, place_of(model))
    return Verdict(choice, gate, None if gate.status == "not run" else tried)


def check_set(
    files: FileSet,
    kinds: Sequence[Kind],
    device: str | None = None,
    backend: str = "auto",
    require_gpu: bool = False,
) -> Report:
    """With `require_gpu`, each graph's engine, or else its deployed graph, has to run on a GPU."""
    vector_files(files)  # Refuses before the work
    verdicts: list[Verdict] = []
    for part in files.parts.values():
        prover = Prover(part, kinds)
        wanted = (choice for choice in choices(part) if device in (None, choice.device))
        verdicts += (verdict_on(choice, prover, backend, kinds) for choice in wanted)
    chained = chain_gates(files, verdicts, backend, kinds)
    result = result_of("check", files, verdicts, chained)
    for name, part in files.parts.items() if require_gpu else ():
        last = "engine" if part.engines else "cuda"
        own = [v for v in verdicts if (v.choice.files.graph, v.gate.name) == (name, last)]
        if not any(verdict.tried for verdict in own):
            reason = f"nothing ran on a GPU: {own[0].gate.reason if own else 'it was not asked to'}"
            result.gates.append(
                Gate("gpu", "--require-gpu", "failed", reason=reason).of_graph(name)
            )

    def change(report: Report) -> None:
        for verdict in reversed([verdict for verdict in verdicts if verdict.tried]):
            updating.enter(report, verdict.choice.files.graph, verdict.gate, verdict.tried)
        for gate in chained:
            updating.enter(report, "", gate)

    if not updating.is_writable(files):
        result.notes.append("The set is read-only, so only this user's cache records the passes.")
    elif any(verdict.tried for verdict in verdicts):
        with updating.staging_for(files) as staging:
            updating.update(files, staging, change)
        result.notes.append(f"The results are recorded in {files.path}.")
    return result


def result_of(
    command: str, files: FileSet, verdicts: Sequence[Verdict], chained: Sequence[Gate]
) -> Report:
    """What the command prints."""
    gates = [verdict.gate.of_graph(verdict.choice.files.graph) for verdict in verdicts]
    passes = [v.tried for v in verdicts if v.tried and v.gate.status == "passed"]
    whole = files.whole
    return Report(command, whole.model, gates=[*gates, *chained], title=whole.title, passes=passes)


def chain_gates(
    files: FileSet, verdicts: Sequence[Verdict], backend: str, kinds: Sequence[Kind]
) -> list[Gate]:
    """A built-in model's graphs together, wherever each has passed. A user's chain is code."""
    kind = next((kind for kind in kinds if kind.name == files.whole.kind), None)
    file = next((file for file in vector_files(files) if file.index.chain), None)
    if kind is None or kind.chain is None or file is None or (suite := file.index.chain) is None:
        return []
    gates = []
    for stage, described in (("engine", "the engines"), ("cuda", "the graphs on the GPU")):
        passed = (
            v.choice for v in verdicts[::-1] if (v.gate.name, v.gate.status) == (stage, "passed")
        )
        chosen: Mapping[str, Choice] = {choice.files.graph: choice for choice in passed}
        if chosen.keys() != files.parts.keys():
            continue
        rounds = any(choice.rounds for choice in chosen.values())
        run, own = kind.chain(suite.settings, suite.strictness if rounds else "fp32")
        metrics = criteria_of(suite.rounded if rounds else suite.exact, {m.name: m for m in own})
        names = f"{stage}_{suite.settings['name']}", suite.settings["compares"].format(described)
        with contextlib.ExitStack() as stack:
            models = {n: stack.enter_context(chosen[n].open(backend, kinds)) for n in files.parts}
            for model in models.values():
                model.holds_to_ranges = False
            cases = [Case(sample_of(file, v), file.get(v.expected or {})) for v in suite.vectors]
            whole = functools.partial(
                run, {n: model.with_own_floats for n, model in models.items()}
            )
            gate = judge(*names, cases, whole, metrics.metrics).gate
        evidence = Evidence(len(cases), not_tried=tuple(suite.not_stored))
        gates.append(dataclasses.replace(gate, evidence=evidence))
    return gates
