"""The last stage: an engine, judged against the FP32 graph where there is a GPU."""

import shutil
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from enginesmith.common.base.arrays import Sample
from enginesmith.common.base.errors import StageError
from enginesmith.common.gates.coverage import Criteria
from enginesmith.common.gates.gate import Finding, Gate
from enginesmith.common.graph.files import load_model, types_in
from enginesmith.common.report.report import EngineFacts, Report
from enginesmith.models.pipeline.stage import Stage
from enginesmith.runtime.verification.gates import ENGINE_GATE, DeviceGates
from enginesmith.trt import machine, provenance
from enginesmith.trt.build import build_engine, memory_gate
from enginesmith.trt.capability import rtx_targets
from enginesmith.trt.engine_file import (
    as_profiles,
    read_engine_file,
    reported_profiles,
    why_not_here,
)
from enginesmith.trt.options import EngineOptions, Profile

_NONE = Criteria(())


class EngineStage(Stage):
    name, compares = ENGINE_GATE
    way_on = ""  # For a graph that the builder refuses

    def __init__(
        self,
        files: tuple[Path, Path, Path],
        options: EngineOptions,
        samples: Sequence[Sample] = (),
        criteria: Criteria = _NONE,
        given: Path | None = None,
    ) -> None:
        """`files` are the FP32 graph, the graph to build from, and the engine.

        `given` is the user's file that the graph is a copy of, if it is one.
        """
        self._reference, self._graph, self._engine = files
        self._options, self._samples, self._criteria = options, samples, criteria
        self.settings, self._given = (criteria, options), given
        self._facts: EngineFacts | None = None
        self._profiles: Sequence[Profile] = ()

    @property
    def _targets(self) -> tuple[int, ...]:
        types = types_in(load_model(self._graph)) if machine.gpus() else ()
        return rtx_targets(types, self._options)

    def make(self) -> None:
        try:
            self._facts = build_engine(self._graph, self._engine, self._options)
        except StageError as error:
            raise StageError(f"{error}\n{self.way_on}".rstrip()) from error
        self._profiles = as_profiles(self._facts.profiles)

    def adopt(self, source: Path) -> None:
        read_engine_file(source)
        provenance.require_unchanged(source)
        if why_not_here(source, self._targets):  # Otherwise the gate decides.
            provenance.require_built_from(source, self._graph, self._given)
        shutil.copyfile(source, self._engine)
        self._profiles = reported_profiles(source)

    def inspect(self) -> list[Gate]:
        limit = self._options.max_memory
        return [memory_gate(self._facts, limit)] if self._facts and limit is not None else []

    def judge(self) -> Finding:
        if reason := why_not_here(self._engine, self._targets):
            found = Finding(Gate(self.name, self.compares, "not run", reason=reason))
        else:
            narrow = None if self._graph == self._reference else self._graph
            device_gates = DeviceGates(self._reference, self._samples, self._criteria)
            found = device_gates.engine(self._engine, self._options.backend, self._profiles, narrow)
            self.passed_at = next(((self._engine, place) for place in device_gates.places), None)
        is_missed = self._options.require_gpu and found.gate.status == "not run"
        return Finding(replace(found.gate, status="failed")) if is_missed else found

    def enter(self, report: Report, gate: Gate) -> Gate:
        report.engine = self._facts
        self.advice = "Use smaller shapes." if gate.name == "memory" else ""
        return gate
