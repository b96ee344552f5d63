"""Where a file runs, and the passes that `load` remembers for this user, outside any set."""

import contextlib
import hashlib
import os
import platform
from pathlib import Path

import onnxruntime

from enginesmith.common.delivery.staging import locked_if_possible
from enginesmith.common.report.report import Place
from enginesmith.runtime.model import Model
from enginesmith.runtime.verified import FileSet
from enginesmith.trt import machine

_REFERENCES = ("fp32", "weights", "vectors", "samples")  # The roles that decide a verdict
_IN_THIS_PROCESS: set[Path] = set()  # For a machine on which nothing can be written


def place_of(model: Model) -> Place:
    return here(model.device, model.session.tensorrt)


def here(device: str, tensorrt: str = "") -> Place:
    on_cpu = device, platform.machine(), onnxruntime.__version__
    if device == "cpu" or not (gpus := machine.gpus()):
        return Place(*on_cpu, tensorrt=tensorrt)
    return Place(*on_cpu, str(gpus[0]), machine.driver_version(), tensorrt)


def cache_folder(kind: str, *facts: object) -> Path:
    """One for each combination of the facts."""
    root = Path(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache"))  # noqa: PTH111
    return root / "enginesmith" / kind / hashlib.sha256(repr(facts).encode()).hexdigest()[:32]


def in_turn(folder: Path) -> contextlib.AbstractContextManager[None]:
    """Of two loaders, one does the work and the other finds it done."""
    with contextlib.suppress(OSError):
        folder.mkdir(parents=True, exist_ok=True)
    return locked_if_possible(folder)


class CachedPass:
    """True if this file has passed its set's vectors at this place."""

    def __init__(self, files: FileSet, model: Model) -> None:
        listed = files.report.files.get(model.path.name)
        own = listed.sha256 if listed else str(model.path)
        references = [
            file.sha256 for file in files.whole.files.values() if file.role in _REFERENCES
        ]
        self.folder = cache_folder("passes", [own, *references], place_of(model))
        self._mark = self.folder / "passed"

    def __bool__(self) -> bool:
        return self._mark in _IN_THIS_PROCESS or os.path.exists(self._mark)  # noqa: PTH110

    def keep(self) -> str | None:
        """Returns why a later process will not know of it, if it will not."""
        try:
            self._mark.touch()
        except OSError as error:
            _IN_THIS_PROCESS.add(self._mark)
            return f"Its pass cannot be kept in {self.folder.parent}: {error.strerror}."
        return None

    def forget(self) -> None:
        _IN_THIS_PROCESS.discard(self._mark)
        with contextlib.suppress(OSError):
            self._mark.unlink()
