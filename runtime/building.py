"""`build REPORT` and `load(build=True)`: builds a set's engines here, gates and enters them."""

import dataclasses
import itertools
import os
import re
import shutil
from collections.abc import Sequence
from pathlib import Path

from enginesmith.common.base.digests import FileRecord
from enginesmith.common.base.errors import EnginesmithError, InputError, StageError
from enginesmith.common.delivery.staging import staged
from enginesmith.common.graph.contract import Contract
from enginesmith.common.graph.files import load_model
from enginesmith.common.precision.options import export_stem
from enginesmith.common.report.failure import GateError
from enginesmith.common.report.report import EngineFacts, Report
from enginesmith.runtime.choices import Choice
from enginesmith.runtime.engine_ranges import engine_contract
from enginesmith.runtime.kinds import IMX_KEY, Kind
from enginesmith.runtime.load import open_model
from enginesmith.runtime.model import Model
from enginesmith.runtime.verification.checking import SetCheck
from enginesmith.runtime.verification.passes import cache_folder, in_turn
from enginesmith.runtime.verification.vector_gate import NoVectorsError
from enginesmith.runtime.verified import FileSet, enter_gate, export_digests
from enginesmith.trt import machine
from enginesmith.trt.build import build_engine, memory_gate
from enginesmith.trt.differences import notes_on
from enginesmith.trt.options import EngineOptions


def build_set(files: FileSet, options: EngineOptions, kinds: Sequence[Kind]) -> Report:
    """Raises GateError, and leaves the set as it was, if an engine fails here."""
    if not files.is_writable:
        raise InputError(f"The set in {files.path.parent} is read-only. Give -o FOLDER for a copy.")
    check = SetCheck(files, options.backend, kinds)
    graphs = {name: _graph_of(part) for name, part in files.parts.items()}
    axes = {name: Contract.of(load_model(graph)).places() for name, graph in graphs.items()}
    shares = options.shared_out(axes)
    notes = {name: _notes(graph, shares[name]) for name, graph in graphs.items()}
    engines, memory = {}, {}
    with staged(files.path.parent) as scratch:
        for name, part in files.parts.items():
            facts = build_engine(graphs[name], new := scratch.folder / "new.engine", shares[name])
            engine = engines[name] = new.rename(scratch.folder / _name_for(part, facts))
            _enter_engine(files.whole, name, engine.name, FileRecord.of(engine, "engine"), facts)
            if options.max_memory is not None:
                memory[name] = memory_gate(facts, options.max_memory)
            verdict = check.judge(Choice(part, engine, "engine", "cuda"))
            # An engine that was built for this GPU has to run on it.
            must_run = options.require_gpu or (facts.backend != "rtx" and not verdict.has_opened)
            if must_run and not verdict.tried:
                verdict.gate = dataclasses.replace(verdict.gate, status="failed")
        result = check.result("build")
        result.gates[:0] = [gate.of_graph(name) for name, gate in memory.items()]
        if failed := next((gate for gate in result.gates if gate.status == "failed"), None):
            message = f"The {failed.name} gate failed: {failed.reason}.\nThe set is unchanged."
            raise GateError(message, result)
        with files.updating(*engines.values()) as report:
            for name, engine in engines.items():
                _take_over(report, files.parts[name], engine.name)
            check.enter(report, check.verdicts)
            for name, gate in memory.items():
                enter_gate(report, gate, name)
    result.path, result.files = files.path, {e.name: report.files[e.name] for e in engines.values()}
    for name, entered in report.parts.items():
        shown = result.graphs.setdefault(name, Report("build", name)) if name else result
        shown.engine, shown.contract, shown.notes = entered.engine, entered.contract, notes[name]
    return result


def open_with_engines(path: Path, device: str | None, kinds: Sequence[Kind]) -> Model:
    """Builds them if none passes here. A read-only set gets them in a copy in the user's cache."""
    if not machine.gpus():
        model = open_model(path, device, kinds=kinds)
        model.notes = [*model.notes, "No engine was built, since no GPU is seen."]
        return model
    files = FileSet.whole_at(path)
    with in_turn(folder := cache_folder("sets", export_digests(files.whole))):
        if found := _passing_engines(path, kinds):
            return found
        if not files.is_writable:
            copy = folder / "set" / files.path.name
            try:
                files = FileSet.whole_at(copy)
            except EnginesmithError:  # There is none yet, or the cache was partly cleared.
                shutil.rmtree(copy.parent, ignore_errors=True)
                files = copied(files, copy.parent)
            if found := _passing_engines(copy, kinds):
                return found
        build_set(files, EngineOptions(require_gpu=True), kinds)
        return open_model(files.path, "cuda", kinds=kinds, only_engines=True)


def copied(files: FileSet, folder: Path) -> FileSet:
    """The files of the set that are there, in another folder."""
    if os.path.realpath(folder) == os.path.realpath(files.path.parent):
        return files
    names = [n for n in (*files.report.files, files.path.name) if (files.path.parent / n).exists()]
    if taken := [name for name in names if (folder / name).exists()]:
        raise InputError(f"{folder} has {taken[0]} already. Choose another folder.")
    with staged(folder) as staging:
        for name in names:
            staging.write(name, files.path.parent / name)
        staging.publish(names)
    return FileSet.read(folder / files.path.name)


def _passing_engines(path: Path, kinds: Sequence[Kind]) -> Model | None:
    try:
        return open_model(path, "cuda", kinds=kinds, only_engines=True)
    except NoVectorsError:
        raise
    except EnginesmithError:
        return None


def _graph_of(part: FileSet) -> Path:
    if (graph := part.narrow or part.fp32) is None:
        raise InputError(f"{part.path} lists no graph to build an engine from.")
    part.require_unchanged([graph])
    if IMX_KEY in load_model(graph).metadata_props:
        raise InputError(f"{graph.name} is for the IMX500, and has no engine.")
    return graph


def _notes(graph: Path, options: EngineOptions) -> list[str]:
    _, wider = engine_contract(model := load_model(graph), options)
    remedy = "`load` refuses them. To verify them, export with that --axis."
    return [*(f"{note} {remedy}" for note in wider), *notes_on(model)]


def _name_for(part: FileSet, facts: EngineFacts) -> str:
    """An engine replaces only one that is for the same GPUs and the same TensorRT."""
    for name, known in part.report.engines.items():
        if _is_alike(known, facts):
            return name
    gpu = "rtx" if facts.backend == "rtx" else next((g.name for g in machine.gpus()), "gpu")
    tag = re.sub(r"[^a-z0-9.]+", "-", f"{gpu.lower().removeprefix('nvidia ')} {facts.version}")
    tags = itertools.chain(["", f".{tag}"], (f".{tag}-{number}" for number in itertools.count(2)))
    names = (f"{export_stem(part.stem.name)}{tag}.engine" for tag in tags)
    taken = part.whole.files
    return next(n for n in names if n not in taken and not os.path.lexists(part.path.with_name(n)))


def _is_alike(first: EngineFacts, second: EngineFacts) -> bool:
    return (first.runs_on, first.version) == (second.runs_on, second.version)


def _take_over(report: Report, part: FileSet, name: str) -> None:
    """Enters the new engine of `part` in `report`, which another run may have changed."""
    facts = part.report.engines[name]
    known = report.parts[part.graph].engines.get(name, facts)
    may_replace = name in report.files and _is_alike(known, facts)
    if os.path.lexists(part.path.with_name(name)) and not may_replace:
        raise StageError(f"{name} has appeared beside the set. Try again.")
    _enter_engine(report, part.graph, name, part.report.files[name], facts)


def _enter_engine(
    whole: Report, graph: str, name: str, file: FileRecord, facts: EngineFacts
) -> None:
    part = whole.parts[graph]
    part.engines.pop(name, None)  # The newest comes last.
    part.engine = part.engines[name] = facts
    part.files[name] = whole.files[name] = file
    whole.passes = [p for p in whole.passes if p.file != name or p.sha256 == file.sha256]
