"""Keeps the finished stages of a run, so that a rerun after an interruption starts past them."""

import contextlib
import dataclasses
import hashlib
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path

from enginesmith.common.base import progress
from enginesmith.common.base.arrays import as_bytes
from enginesmith.common.base.digests import FileRecord
from enginesmith.common.base.errors import InputError
from enginesmith.common.delivery.delivery import Delivery
from enginesmith.common.delivery.staging import locked
from enginesmith.common.export.recipe import Recipe
from enginesmith.common.graph.files import origin_of_graph
from enginesmith.common.inputs.json_file import read_json_object
from enginesmith.common.report.report import Report, library_versions
from enginesmith.models.pipeline.resuming.fingerprint import fingerprint
from enginesmith.models.pipeline.stage import Stage


@contextlib.contextmanager
def resuming(
    stem: Path, recipes: Sequence[Recipe], delivery: Delivery
) -> Iterator["SavedStages | None"]:
    """The stages are made in a folder that outlives the run, and handed over when all are done.

    A recipe with no identity, and a second run on the same output, work in the delivery's own.
    """
    folder, usual = stem.with_name(f".{stem.name}.resume"), delivery.folder
    with contextlib.ExitStack() as stack:
        saved = None
        with contextlib.suppress(BlockingIOError, FileNotFoundError):
            if recipes and all(recipe.identity is not None for recipe in recipes):
                (folder / "files").mkdir(parents=True, exist_ok=True)
                stack.enter_context(locked(folder, wait=False))
                saved = SavedStages(folder, recipes, delivery.report)
        if saved is None:
            yield None
            return
        delivery.folder = saved.files
        try:
            yield saved
        except BaseException:
            saved.drop_unfinished()
            raise
        finally:
            delivery.folder = usual
        for name in saved.finished:
            (saved.files / name).rename(usual / name)
        shutil.rmtree(folder)


class SavedStages:
    """A stage is taken up only if all that led to it is the same, down to our own source."""

    def __init__(self, folder: Path, recipes: Sequence[Recipe], report: Report) -> None:
        self.files = folder / "files"
        self.finished: set[str] = set()
        self._folder, self._report = folder, report
        self._records: list[Path] = []
        self._has_worked = False
        self._history = hashlib.sha256(repr(library_versions()).encode())
        self._history.update(repr([(r.identity, r.carried) for r in recipes]).encode())
        for sample in (sample for recipe in recipes for sample in recipe.samples):
            for name, array in sample.inputs.items():
                self._history.update(repr((sample.name, name, array.shape, array.dtype)).encode())
                self._history.update(as_bytes(array))
        for part in ("common", "models", "runtime", "trt"):
            for source in sorted((Path(__file__).parents[3] / part).rglob("*.py")):
                self._history.update(source.read_bytes())

    def restore(self, stage: Stage) -> bool:
        """Takes the stage up if it can. Otherwise run it, and then call `keep`."""
        name = f"{stage.graph} {stage.name}".strip()
        files = [_described(path) for path in (stage.reuse, stage.plan) if path and path.is_file()]
        self._history.update(fingerprint((name, stage.settings, stage.skip, files)).encode())
        self._record = self._folder / f"{stage.name}-{self._history.hexdigest()[:32]}.json"
        if self._has_worked or not self._restore(self._record):
            self._has_worked = True
            self._clear()
            return False
        progress.note(f"Reusing the {name} stage, which an earlier run finished and gated.")
        self._records.append(self._record)
        return True

    def keep(self, stage: Stage) -> None:
        """A pass on a GPU holds only on that machine, so it is never taken up."""
        new = (path for path in self.files.iterdir() if path.name not in self.finished)
        so_far = dataclasses.replace(self._report, files={p.name: FileRecord.of(p) for p in new})
        self.finished |= so_far.files.keys()
        if not stage.passed_at:
            self._record.write_text(so_far.as_json(whole=True), encoding="utf-8")
            self._records.append(self._record)

    def drop_unfinished(self) -> None:
        if self._has_worked:
            self._clear()
        if not any(self.files.iterdir()):
            shutil.rmtree(self._folder, ignore_errors=True)

    def _clear(self) -> None:
        wanted = {*self._records, *(self.files / name for name in self.finished)}
        for path in {*self._folder.glob("*.json"), *self.files.iterdir()} - wanted:
            path.unlink()

    def _restore(self, record: Path) -> bool:
        try:
            so_far = Report.from_stored(read_json_object(record), record)
            if any(FileRecord.of(self.files / n) != file for n, file in so_far.files.items()):
                return False
        except (InputError, OSError):
            return False
        report, so_far.details.command = self._report, self._report.details.command
        report.gates, report.precision = so_far.gates, so_far.precision
        report.contract, report.notes = so_far.contract, so_far.notes
        report.engine, report.details = so_far.engine, so_far.details
        report.exporter, report.fallback_reason = so_far.exporter, so_far.fallback_reason
        report.tables, report.graphs = so_far.tables, so_far.graphs
        self.finished |= so_far.files.keys()
        return True


def _described(path: Path) -> object:
    return origin_of_graph(path) if path.suffix.lower() == ".onnx" else FileRecord.of(path)
