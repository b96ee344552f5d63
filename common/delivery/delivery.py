"""The files of one run: they get their names together, and only if every gate passed."""

import contextlib
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from enginesmith.common.base import ledger, progress
from enginesmith.common.base.digests import FileRecord, sha256_of
from enginesmith.common.base.errors import EnginesmithError, InputError, StageError
from enginesmith.common.base.paths import files_below, stays_inside
from enginesmith.common.delivery.staging import Staging, staged
from enginesmith.common.gates.gate import Gate
from enginesmith.common.inputs.json_file import read_json_object
from enginesmith.common.precision.options import export_stem
from enginesmith.common.report.failure import GateError
from enginesmith.common.report.page.render import render
from enginesmith.common.report.report import Pass, Place, Report

# Each is a JSON file and an HTML page.
_REPORT, _FAILED = ".report", ".failed"
_FORMS = (".html", ".json")
_OUR_PAGE = re.compile(rb"Content-Security-Policy.*\n<title>[A-Z, ]*(PASSED|FAILED|NOT)[A-Z, ]*: ")
_LONGEST_NAME = 200  # Bytes. File systems allow 255, and endings are added to it.


class Delivery:
    """Stages write into `folder`, and hand their verdicts to `require`."""

    def __init__(self, staging: Staging, stem: str, report: Report) -> None:
        self.folder = staging.folder
        self.report = report
        self._staging = staging
        self._stem = report.stem = stem
        self._roles: dict[str, tuple[str, str]] = {}  # A file's name to its role and its graph
        self._passes: list[tuple[str, Place]] = []

    def declare(self, ending: str, role: str, graph: str = "") -> None:
        """Says what a file will be. Any other is a side file."""
        self._roles[self._stem + ending] = role, graph
        if role in ("fp32", "narrow"):
            self._roles[f"{self._stem}{ending}.data"] = "weights", graph

    def has_passed(self, file: Path, place: Place) -> None:
        self._passes.append((file.name, place))

    def path(self, ending: str) -> Path:
        """Where to write the file that will be `STEM` + `ending`."""
        return self.folder / (self._stem + ending)

    def write(self, ending: str, content: bytes) -> None:
        """An ending such as `_tables/a.json` makes a folder."""
        self.path(ending).parent.mkdir(exist_ok=True)
        self.path(ending).write_bytes(content)

    def report_of(self, graph: str) -> Report:
        """A lone graph has no name, and the run's report is its own."""
        return self.report.graphs[graph] if graph else self.report

    def require(self, gate: Gate, advice: str = "", graph: str = "") -> None:
        """Records the verdict. A failure ends the run, and leaves only `STEM.failed.*`."""
        if graph:
            self.report_of(graph).gates.append(gate)
        self.report.gates.append(gate := gate.of_graph(graph))
        if gate.status == "failed":
            self._staging.publish(self._write_report(_FAILED))
            raise GateError(
                f"The {gate.name} gate failed: {gate.reason}. {advice}".rstrip()
                + f"\nNo deployable file was written or changed. See {self.report.page}.",
                self.report,
            )

    def withdraw(self, name: str, graph: str = "") -> None:
        """Forgets the verdict on a file that is about to be made again."""
        for report, own in ((self.report_of(graph), name), (self.report, f"{graph}.{name}")):
            report.gates = [gate for gate in report.gates if gate.name != own]

    def _publish(self) -> None:
        roles = {name: self._roles.get(name, ("side", "")) for name in files_below(self.folder)}
        files = {name: FileRecord.of(self.folder / name, role) for name, (role, _) in roles.items()}
        self.report.files = files
        for name, part in self.report.parts.items():
            part.files = {n: file for n, file in files.items() if not name or roles[n][1] == name}
            part.engines = dict.fromkeys(part.named("engine"), part.engine) if part.engine else {}
        kept = ((name, place) for name, place in self._passes if name in files)
        self.report.passes = [Pass(name, files[name].sha256, place) for name, place in kept]
        # The report comes last, so that its presence means the set is whole.
        names = [*files, *self._write_report(_REPORT)]
        with self._staging.exclusive():
            self._staging.publish(names, [*self._earlier_failures(), *self._superseded()])

    def _write_report(self, kind: str) -> list[str]:
        page, stored = names = [self._stem + kind + form for form in _FORMS]
        self._staging.write(page, render(self.report))
        self._staging.write(stored, self.report.as_json().encode())
        self.report.page, self.report.path = (self._staging.destination / name for name in names)
        return names

    def _superseded(self) -> Iterator[str]:
        """The earlier files that would now mislead, unless somebody has changed them.

        Those are all that the same command last wrote under this stem, and the engine of any set
        whose report or graph this run replaces.
        """
        folder, new = self._staging.destination, self.report.files
        graphs = {name for name in new if name.endswith(".onnx")}
        for stem in {self._stem, *(export_stem(Path(name).stem) for name in graphs)}:
            with contextlib.suppress(InputError, AttributeError, KeyError, TypeError):
                last = read_json_object(folder / f"{stem}{_REPORT}.json")
                digests = {name: record["sha256"] for name, record in last["files"].items()}
                is_replaced = any(digests[name] != new[name].sha256 for name in graphs & {*digests})
                is_rerun = (stem, last["command"]) == (self._stem, self.report.command)
                if not is_replaced and stem != self._stem:
                    continue
                for name in digests.keys() - new.keys():
                    is_stale = stays_inside(name) and (is_rerun or name.endswith(".engine"))
                    if is_stale and sha256_of(folder / name) == digests[name]:
                        yield name

    def _earlier_failures(self) -> Iterator[str]:
        """Those of any command that was to write, or has checked, one of the files now written."""
        folder = self._staging.destination
        yield from (self._stem + _FAILED + form for form in _FORMS)
        for name in filter(re.compile(r".*\.(onnx|engine|plan|trt)$").match, self.report.files):
            for stem in (name, Path(name).stem, export_stem(Path(name).stem)):
                if _verdict_on(folder / f"{stem}{_FAILED}.html") == b"FAILED":
                    yield from (stem + _FAILED + form for form in _FORMS)
        for name in (*self.report.files, f"{self._stem}{_REPORT}.json"):
            if _verdict_on(folder / f"{name}.check.html") == b"FAILED":
                yield f"{name}.check.html"


def _verdict_on(page: Path) -> bytes | None:
    """None for a file that is no page of ours."""
    with contextlib.suppress(OSError), page.open("rb") as file:
        return found[1] if (found := _OUR_PAGE.search(file.read(1024))) else None
    return None


@contextlib.contextmanager
def delivering(stem: Path, endings: Iterable[str], report: Report) -> Iterator[Delivery]:
    """Publishes what the body wrote, with the report. `endings` are checked before the work."""
    if len(stem.name.encode()) > _LONGEST_NAME:
        raise InputError(f"The output name {stem.name!r} is longer than {_LONGEST_NAME} bytes.")
    with staged(stem.parent) as staging:
        reports = (kind + form for kind in (_REPORT, _FAILED) for form in _FORMS)
        staging.check_names(stem.name + ending for ending in (*endings, *reports))
        yield (delivery := Delivery(staging, stem.name, report))
        delivery._publish()


def deliver_page(report: Report, page: Path, is_needed: bool) -> None:
    """For a run that makes no file. One in a folder that is read-only can still be judged."""
    try:
        with staged(page.parent) as staging:
            staging.write(page.name, render(report))
            staging.publish([page.name])
        report.page = page
    except EnginesmithError as error:
        if is_needed:
            raise StageError(f"Cannot write {page}: {error}") from error
        progress.note(f"The page {page} cannot be written. Choose a place for it with -o.")


def withdraw_page(page: Path) -> None:
    """Removes an earlier run's verdict, and nothing else that has the name."""
    with contextlib.suppress(OSError):
        if _verdict_on(page) and not ledger.is_input(page):
            page.unlink()


def stem_of(output: Path) -> Path:
    """`out/name` for `out/name.onnx`."""
    if output.suffix.lower() != ".onnx":
        raise InputError(f"The output must be a file name that ends in .onnx, not {output}.")
    return output.with_suffix("")
