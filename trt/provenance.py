"""Tells, with no GPU, whether an engine was built from a given graph."""

import contextlib
import mmap
import re
from collections.abc import Iterator
from pathlib import Path

from enginesmith.common.base.digests import FileRecord, origin_of
from enginesmith.common.base.errors import InputError
from enginesmith.common.graph.files import content_digest, load_model
from enginesmith.common.inputs.json_file import read_json_object
from enginesmith.common.report.report import Report
from enginesmith.trt.engine_file import report_of, stamp


def require_built_from(engine: Path, graph: Path, given: Path | None) -> None:
    """`given` is the user's file that `graph` is a copy of, if it is one."""
    known = set(_sources(engine, given))
    if content_digest(load_model(graph)) not in known:
        found = "was built from another graph" if known else "does not say what it was built from"
        raise InputError(
            f"{engine} {found}, and there is no GPU here to try it on. Leave out --reuse-engine, "
            f"or give the engine of this model's {graph.name}, with its report beside it."
        )


def require_unchanged(engine: Path) -> None:
    """Refuses a file that differs from the one that its report lists."""
    for beside in (f"{engine}.report.json", engine.with_suffix(".report.json")):
        with contextlib.suppress(InputError, KeyError, TypeError):
            is_listed = engine.name in read_json_object(Path(beside))["files"]
            if is_listed and not report_of(engine):
                break
    else:
        return
    raise InputError(f"{engine} is cut or has changed: its SHA-256 is not that in {beside}.")


def _sources(engine: Path, given: Path | None) -> Iterator[str]:
    with engine.open("rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as content:
        found = re.search(stamp("([0-9a-f]{64})").encode(), content)
        stamped = found[1].decode() if found else None
        del found  # It holds on to the mapping.
    if stamped:
        yield stamped
    elif (report := report_of(engine)) and (facts := report.engines.get(engine.name)):
        if facts.graph:
            yield facts.graph
        else:
            yield from (content_digest(load_model(p)) for p in _listed(report, engine, given))


def _listed(report: Report, engine: Path, given: Path | None) -> Iterator[Path]:
    """Where a report that has no digest of the graph has one of the graph's file."""
    name = max((name for name in report.files if name.endswith(".onnx")), default=report.model)
    for path in (engine.with_name(name), given):
        if path and path.is_file():
            is_source = origin_of(path).partition(", ")[2] in report.weights
            if is_source or FileRecord.of(path) == report.files.get(name):
                yield path
