"""`load(report, build=True)`: builds the engines if none passes on this GPU."""

import shutil
from collections.abc import Sequence
from pathlib import Path

from enginesmith.common.base.errors import EnginesmithError
from enginesmith.runtime.building import build_set, copied
from enginesmith.runtime.kinds import Kind
from enginesmith.runtime.load import open_model
from enginesmith.runtime.model import Model
from enginesmith.runtime.verification import updating
from enginesmith.runtime.verification.passes import cache_folder, in_turn
from enginesmith.runtime.verification.proving import NoVectorsError
from enginesmith.runtime.verified import FileSet
from enginesmith.trt import machine
from enginesmith.trt.options import EngineOptions


def with_engines(path: Path, device: str | None, kinds: Sequence[Kind]) -> Model:
    """A read-only set is copied into the user's cache, and gets its engines there."""
    if not machine.gpus():
        model = open_model(path, device, kinds=kinds)
        model.notes = [*model.notes, "No engine was built, since no GPU is seen."]
        return model
    files = FileSet.whole_at(path)
    graphs = [file.sha256 for file in files.whole.files.values() if file.role != "engine"]
    with in_turn(folder := cache_folder("sets", graphs)):
        if found := _engines(path, kinds):
            return found
        if not updating.is_writable(files):
            copy = folder / "set" / files.path.name
            try:
                files = FileSet.whole_at(copy)
            except EnginesmithError:  # There is none yet, or the cache was partly cleared.
                shutil.rmtree(copy.parent, ignore_errors=True)
                files = copied(files, copy.parent)
            if found := _engines(copy, kinds):
                return found
        build_set(files, EngineOptions(require_gpu=True), kinds)
        return open_model(files.path, "cuda", kinds=kinds, only_engines=True)


def _engines(path: Path, kinds: Sequence[Kind]) -> Model | None:
    try:
        return open_model(path, "cuda", kinds=kinds, only_engines=True)
    except NoVectorsError:
        raise
    except EnginesmithError:
        return None
