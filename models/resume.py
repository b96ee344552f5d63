"""Keeps the finished stages of a run, so that a rerun after an interruption starts past them."""

import contextlib
import dataclasses
import hashlib
import shutil
from collections.abc import Callable, Iterator
from pathlib import Path

from enginesmith.common import progress
from enginesmith.common.delivery import Delivery
from enginesmith.common.errors import InputError
from enginesmith.common.json_file import read_json_object
from enginesmith.common.recipe import Recipe
from enginesmith.common.report import FileRecord, Report, library_versions
from enginesmith.common.staging import locked

# Runs a stage or takes it up: its name, all that decides its files and verdict, and its work.
StageRunner = Callable[[str, object, Callable[[], None]], None]


@contextlib.contextmanager
def resuming(stem: Path, recipe: Recipe, delivery: Delivery) -> Iterator[StageRunner]:
    """The stages are made in a folder that outlives the run, and handed over when all are done.

    A recipe with no identity, and a second run on the same output, work in the delivery's own.
    """
    folder, usual = stem.with_name(f".{stem.name}.resume"), delivery.folder
    with contextlib.ExitStack() as stack:
        workshop = None
        with contextlib.suppress(BlockingIOError, FileNotFoundError):
            if recipe.identity is not None:
                (folder / "files").mkdir(parents=True, exist_ok=True)
                stack.enter_context(locked(folder, wait=False))
                workshop = _Workshop(folder, recipe, delivery.report)
        if workshop is None:
            yield lambda _name, _settings, work: work()
            return
        delivery.folder = workshop.files
        try:
            yield workshop.stage
        except BaseException:
            workshop.drop_unfinished()
            raise
        finally:
            delivery.folder = usual
        for name in workshop.finished:
            (workshop.files / name).rename(usual / name)
        shutil.rmtree(folder)


class _Workshop:
    """A stage is taken up only if all that led to it is the same, down to our own source."""

    def __init__(self, folder: Path, recipe: Recipe, report: Report) -> None:
        self.files = folder / "files"
        self.finished: set[str] = set()
        self._folder, self._report = folder, report
        self._records: set[Path] = set()
        self._has_worked = False
        self._history = hashlib.sha256(repr((recipe.identity, library_versions())).encode())
        for sample in recipe.samples:
            for name, array in sample.inputs.items():
                self._history.update(repr((sample.name, name, array.shape)).encode())
                self._history.update(array.tobytes())
        for part in ("common", "models", "trt"):
            for source in sorted((Path(__file__).parents[1] / part).rglob("*.py")):
                self._history.update(source.read_bytes())

    def stage(self, name: str, settings: object, work: Callable[[], None]) -> None:
        self._history.update(repr((name, settings)).encode())
        record = self._folder / f"{name}-{self._history.hexdigest()[:32]}.json"
        if not self._has_worked and self._restore(record):
            progress.note(f"Reusing the {name} stage, which an earlier run finished and gated.")
        else:
            self._has_worked = True
            self._clear()
            work()
            made = {
                p.name: FileRecord.of(p)
                for p in self.files.iterdir()
                if p.name not in self.finished
            }
            so_far = dataclasses.replace(self._report, files=made)
            record.write_text(so_far.as_json(whole=True), encoding="utf-8")
            self.finished |= made.keys()
        self._records.add(record)

    def drop_unfinished(self) -> None:
        if self._has_worked:
            self._clear()
        if not any(self.files.iterdir()):
            shutil.rmtree(self._folder, ignore_errors=True)

    def _clear(self) -> None:
        wanted = self._records | {self.files / name for name in self.finished}
        for path in {*self._folder.glob("*.json"), *self.files.iterdir()} - wanted:
            path.unlink()

    def _restore(self, record: Path) -> bool:
        try:
            so_far = Report.from_stored(read_json_object(record), record)
            if any(FileRecord.of(self.files / n) != file for n, file in so_far.files.items()):
                return False
        except (InputError, OSError):
            return False
        report, so_far.exhibits.command = self._report, self._report.exhibits.command
        report.gates, report.precision = so_far.gates, so_far.precision
        report.engine, report.exhibits = so_far.engine, so_far.exhibits
        self.finished |= so_far.files.keys()
        return True
