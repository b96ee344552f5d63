"""`build REPORT`: builds a set's engines here, gates them, and enters them in the set."""

import dataclasses
import os
import re
import shutil
from collections.abc import Sequence
from pathlib import Path

from enginesmith.common.base.digests import FileRecord
from enginesmith.common.base.errors import InputError, StageError
from enginesmith.common.delivery.staging import staged
from enginesmith.common.gates.gate import Gate
from enginesmith.common.graph.contract import Contract
from enginesmith.common.graph.files import load_model
from enginesmith.common.precision.options import export_stem
from enginesmith.common.report.failure import GateError
from enginesmith.common.report.report import EngineFacts, Report
from enginesmith.runtime.choices import Choice
from enginesmith.runtime.kinds import IMX_KEY, Kind
from enginesmith.runtime.verification import updating
from enginesmith.runtime.verification.checking import Verdict, chain_gates, result_of, verdict_on
from enginesmith.runtime.verification.proving import Prover, vector_files
from enginesmith.runtime.verification.wider_ranges import engine_contract
from enginesmith.runtime.verified import FileSet
from enginesmith.trt import machine
from enginesmith.trt.build import build_engine, memory_gate
from enginesmith.trt.differences import notes_on
from enginesmith.trt.options import EngineOptions


def build_set(files: FileSet, options: EngineOptions, kinds: Sequence[Kind]) -> Report:
    """Raises GateError, and leaves the set as it was, if an engine fails here."""
    if not updating.is_writable(files):
        raise InputError(f"The set in {files.path.parent} is read-only. Give -o FOLDER for a copy.")
    vector_files(files)  # Refuses before the work
    graphs = {name: _graph_of(part) for name, part in files.parts.items()}
    contracts = {name: Contract.of(load_model(graph)) for name, graph in graphs.items()}
    shares = options.shared_out({name: c.places().keys() for name, c in contracts.items()})
    notes = {name: _notes(graph, shares[name]) for name, graph in graphs.items()}
    verdicts: list[Verdict] = []
    checks: list[tuple[str, Gate]] = []
    with updating.staging_for(files) as staging:
        for name, part in files.parts.items():
            facts = build_engine(
                graphs[name], scratch := staging.folder / "new.engine", shares[name]
            )
            engine = scratch.rename(staging.folder / _name_for(part, facts))
            _list(part.report, files.whole, engine.name, FileRecord.of(engine, "engine"), facts)
            if options.max_memory is not None:
                checks.append((name, memory_gate(facts, options.max_memory)))
            choice = Choice(part, engine, "engine", "cuda")
            verdicts.append(verdict_on(choice, Prover(part, kinds), facts.backend, kinds))
        chained = chain_gates(files, verdicts, options.backend, kinds)
        result = result_of("build", files, verdicts, chained)
        result.gates[:0] = [gate.of_graph(name) for name, gate in checks]
        _require_passes(result, verdicts, options)
        built = {v.choice.files.graph: v.choice.path.name for v in verdicts}

        def change(report: Report) -> None:
            for verdict, (graph, name) in zip(verdicts, built.items(), strict=True):
                listed, facts = files.whole.files[name], files.whole.parts[graph].engines[name]
                known = report.parts[graph].engines.get(name, facts)
                is_listed = name in report.files and _is_alike(known, facts)
                if os.path.lexists(files.path.with_name(name)) and not is_listed:
                    raise StageError(f"{name} has appeared beside the set. Try again.")
                _list(report.parts[graph], report, name, listed, facts)
                updating.enter(report, graph, verdict.gate, verdict.tried)
            for graph, gate in (*checks, *(("", gate) for gate in chained)):
                updating.enter(report, graph, gate)

        updated = updating.update(files, staging, change, list(built.values()))
    result.path, result.files = files.path, {name: updated.files[name] for name in built.values()}
    for name, entered in updated.parts.items():
        shown = result.graphs.setdefault(name, Report("build", name)) if name else result
        shown.engine, shown.contract, shown.notes = entered.engine, entered.contract, notes[name]
    return result


def copied(files: FileSet, folder: Path) -> FileSet:
    """The files of the set that are there, in another folder."""
    names = [name for name in files.report.files if (files.path.parent / name).exists()]
    if os.path.realpath(folder) == os.path.realpath(files.path.parent):
        return files
    if taken := [name for name in (*names, files.path.name) if (folder / name).exists()]:
        raise InputError(f"{folder} has {taken[0]} already. Choose another folder.")
    try:
        with staged(folder) as staging:
            for name in (*names, files.path.name):
                (staging.folder / name).parent.mkdir(exist_ok=True)
                shutil.copyfile(files.path.parent / name, staging.folder / name)
            staging.publish([*names, files.path.name])
    except OSError as error:
        raise StageError(f"Cannot write to {folder}: {error.strerror or error}.") from error
    return FileSet.read(folder / files.path.name)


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
    stem = export_stem(part.stem.name)
    gpu = "rtx" if facts.backend == "rtx" else next((g.name for g in machine.gpus()), "gpu")
    tag = re.sub(r"[^a-z0-9.]+", "-", f"{gpu.lower().removeprefix('nvidia ')} {facts.version}")
    names = (
        f"{stem}.engine",
        *(f"{stem}.{tag}{n or ''}.engine" for n in ("", *range(-2, -99, -1))),
    )
    taken = part.whole.files
    return next(n for n in names if n not in taken and not os.path.lexists(part.path.with_name(n)))


def _is_alike(first: EngineFacts, second: EngineFacts) -> bool:
    return (first.runs_on, first.version) == (second.runs_on, second.version)


def _list(part: Report, whole: Report, name: str, file: FileRecord, facts: EngineFacts) -> None:
    part.engines.pop(name, None)  # The newest comes last.
    part.engine = part.engines[name] = facts
    part.files[name] = whole.files[name] = file
    whole.passes = [p for p in whole.passes if p.file != name or p.sha256 == file.sha256]


def _require_passes(result: Report, verdicts: Sequence[Verdict], options: EngineOptions) -> None:
    """An engine that was built for this GPU has to run on it."""
    for verdict in (verdict for verdict in verdicts if not verdict.tried):
        facts = verdict.choice.files.report.engine
        is_for_here = facts is not None and facts.backend != "rtx" and not verdict.has_opened
        if options.require_gpu or is_for_here:
            gate = verdict.gate.of_graph(verdict.choice.files.graph)
            result.gates[result.gates.index(gate)] = dataclasses.replace(gate, status="failed")
    if failed := next((gate for gate in result.gates if gate.status == "failed"), None):
        raise GateError(
            f"The {failed.name} gate failed: {failed.reason}.\nThe set is unchanged.", result
        )
