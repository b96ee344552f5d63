"""`check REPORT`: gates every file of a set that can run on this machine, and records where."""

import contextlib
import functools
from collections.abc import Sequence
from dataclasses import dataclass, replace

from enginesmith.common.base.errors import EnginesmithError, StageError
from enginesmith.common.gates.evidence import Evidence
from enginesmith.common.gates.gate import Case, Gate, judge
from enginesmith.common.report.report import Pass, Report
from enginesmith.runtime.choices import Choice, choices
from enginesmith.runtime.kinds import Kind, kind_named
from enginesmith.runtime.model import Model
from enginesmith.runtime.verification.passes import CachedPass, in_turn, place_of
from enginesmith.runtime.verification.vector_gate import VectorGate, criteria_of, vector_files
from enginesmith.runtime.verified import FileSet, enter_gate
from enginesmith.trt import machine


@dataclass
class Verdict:
    choice: Choice
    gate: Gate
    tried: Pass | None = None  # None if the file did not run
    has_opened: bool = True


class SetCheck:
    """Collects the verdicts on a set's files. It refuses a set that lacks its vectors at once."""

    def __init__(self, files: FileSet, backend: str, kinds: Sequence[Kind]) -> None:
        self.verdicts: list[Verdict] = []
        self._files, self._backend, self._kinds = files, backend, kinds
        self._vectors = vector_files(files)
        self._gate_of = functools.lru_cache(1)(lambda graph: VectorGate(files.parts[graph], kinds))

    def judge(self, choice: Choice) -> Verdict:
        """`load` remembers the verdict too."""
        try:
            if choice.device == "cuda" and not machine.gpus():
                raise StageError("it needs a GPU, and none is seen")
            model = choice.open(self._backend, self._kinds)
        except EnginesmithError as error:
            gate = Gate(*choice.gate, "not run", reason=str(error).rstrip("."))
            verdict = Verdict(choice, gate, has_opened=False)
        else:
            with model:
                verdict = self._verdict_on(choice, model)
        self.verdicts.append(verdict)
        return verdict

    def _verdict_on(self, choice: Choice, model: Model) -> Verdict:
        if (choice.role, choice.device) == ("fp32", "cpu") and not self._files.named("vectors"):
            reason = "the set has no test vectors, and this is its reference"
            return Verdict(choice, Gate(*choice.gate, "not run", reason=reason))
        cached = CachedPass(choice.files, model)
        with in_turn(cached.folder):
            gate = self._gate_of(choice.files.graph).judge(choice, model)
            cached.keep() if gate.status == "passed" else cached.forget()
        name = choice.path.name
        tried = Pass(name, self._files.whole.files[name].sha256, place_of(model))
        return Verdict(choice, gate, None if gate.status == "not run" else tried)

    def result(self, command: str) -> Report:
        """What the command prints."""
        whole, verdicts = self._files.whole, self.verdicts
        gates = [v.gate.of_graph(v.choice.files.graph) for v in verdicts] + self.chain_gates
        passes = [v.tried for v in verdicts if v.tried and v.gate.status == "passed"]
        return Report(command, whole.model, gates=gates, title=whole.title, passes=passes)

    def enter(self, report: Report, verdicts: Sequence[Verdict]) -> None:
        for verdict in verdicts:
            enter_gate(report, verdict.gate, verdict.choice.files.graph, verdict.tried)
        for gate in self.chain_gates:
            enter_gate(report, gate)

    @functools.cached_property
    def chain_gates(self) -> list[Gate]:
        """A built-in model's graphs together, wherever each has passed. A user's chain is code."""
        kind = kind_named(self._files.whole.kind, self._kinds)
        file = next((file for file in self._vectors if file.index.chain), None)
        if not (kind and kind.chain and file and (suite := file.index.chain)):
            return []
        gates = []
        for stage, described in (("engine", "the engines"), ("cuda", "the graphs on the GPU")):
            passed = [v for v in self.verdicts if (v.gate.name, v.gate.status) == (stage, "passed")]
            chosen = {v.choice.files.graph: v.choice for v in reversed(passed)}
            if chosen.keys() != self._files.parts.keys():
                continue
            rounds = any(choice.rounds for choice in chosen.values())
            run, own = kind.chain(suite.settings, suite.strictness if rounds else "fp32")
            metrics = criteria_of(suite.rounded if rounds else suite.exact, own).metrics
            name, compares = suite.settings["name"], suite.settings["compares"].format(described)
            cases = [Case(file.sample(v), file.get(v.expected or {})) for v in suite.vectors]
            with contextlib.ExitStack() as stack:
                runners = {}
                for graph in self._files.parts:
                    model = stack.enter_context(chosen[graph].open(self._backend, self._kinds))
                    model.holds_to_ranges = False
                    runners[graph] = model.with_own_floats
                whole = functools.partial(run, runners)
                gate = judge(f"{stage}_{name}", compares, cases, whole, metrics).gate
            evidence = Evidence(len(cases), not_tried=tuple(suite.not_stored))
            gates.append(replace(gate, evidence=evidence))
        return gates


def check_set(
    files: FileSet,
    kinds: Sequence[Kind],
    device: str | None = None,
    backend: str = "auto",
    require_gpu: bool = False,
) -> Report:
    """With `require_gpu`, each graph's engine, or else its deployed graph, has to run on a GPU."""
    check, missed = SetCheck(files, backend, kinds), []
    for name, part in files.parts.items():
        verdicts = [check.judge(c) for c in choices(part) if device in (None, c.device)]
        own = [v for v in verdicts if v.gate.name == ("engine" if part.engines else "cuda")]
        if require_gpu and not any(verdict.tried for verdict in own):
            reason = f"nothing ran on a GPU: {own[0].gate.reason if own else 'it was not asked to'}"
            missed.append(Gate("gpu", "--require-gpu", "failed", reason=reason).of_graph(name))
    result = check.result("check")
    result.gates += missed
    if not files.is_writable:
        result.notes.append("The set is read-only, so only this user's cache records the passes.")
    elif tried := [verdict for verdict in check.verdicts if verdict.tried]:
        with files.updating() as report:
            check.enter(report, tried[::-1])  # Of several engines, the newest has the last word.
        result.notes.append(f"The results are recorded in {files.path}.")
    return result
