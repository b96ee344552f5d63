"""Makes a set of files appear together, or not at all."""

import contextlib
import fcntl
import os
import shutil
import signal
import tempfile
import threading
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from types import FrameType

from enginesmith.common.errors import InputError

_PREFIX = ".enginesmith-"


class Staging:
    """A hidden folder beside the destination, so that publishing is only renaming."""

    def __init__(self, destination: Path, scratch: Path) -> None:
        self.destination = destination
        self.folder = scratch / "new"
        self._replaced = scratch / "old"
        self.folder.mkdir()
        self._replaced.mkdir()

    def publish(
        self, names: Iterable[str], superseded: Callable[[], Iterable[str]] = tuple
    ) -> None:
        """Moves `names` to the destination, in order, and removes the `superseded()` files there.

        Every old file leaves before the first new one arrives, so that even a kill cannot leave
        a mixture. After an error the old files are put back.
        """
        names = list(names)
        self.check_names(names)
        with _locked(self.destination), _signals_deferred(), contextlib.ExitStack() as undo:
            old = [n for n in {*names, *superseded()} if (self.destination / n).is_file()]
            moves = [(self.destination / name, self._replaced / name) for name in old]
            moves += [(self.folder / name, self.destination / name) for name in names]
            for source, target in moves:
                source.rename(target)
                undo.callback(target.rename, source)
            undo.pop_all()
            for name in old:
                (self._replaced / name).unlink()

    def check_names(self, names: Iterable[str]) -> None:
        """Refuses names that a file could not take, which is best known before the work."""
        for name in names:
            if (self.destination / name).is_dir():
                raise InputError(
                    f"Cannot write {self.destination / name}: a folder has that name. "
                    "Choose another output name."
                )


@contextlib.contextmanager
def staged(destination: Path) -> Iterator[Staging]:
    """Yields a staging area for `destination`; what is not published is removed afterwards."""
    with contextlib.ExitStack() as stack:
        try:
            destination.mkdir(parents=True, exist_ok=True)
            with _locked(destination):
                _remove_abandoned(destination)
                scratch = tempfile.TemporaryDirectory(prefix=_PREFIX, dir=destination)
                stack.enter_context(_locked(Path(scratch.name)))
                staging = Staging(destination, Path(stack.enter_context(scratch)))
        except OSError as error:
            cause = "it is not a folder" if isinstance(error, FileExistsError) else error.strerror
            raise InputError(
                f"Cannot write to {destination}: {cause}. Choose another output folder."
            ) from error
        yield staging


def _remove_abandoned(destination: Path) -> None:
    """Clears what a killed run left, unless it holds files that the run was replacing."""
    for scratch in destination.glob(f"{_PREFIX}*/"):
        with contextlib.suppress(OSError), _locked(scratch, fcntl.LOCK_NB):
            if not any((scratch / "old").iterdir()):
                shutil.rmtree(scratch)


@contextlib.contextmanager
def _locked(folder: Path, flags: int = 0) -> Iterator[None]:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX | flags)
        yield
    finally:
        os.close(descriptor)


@contextlib.contextmanager
def _signals_deferred() -> Iterator[None]:
    if threading.current_thread() is not threading.main_thread():
        yield  # Handlers run in the main thread only, so none can interrupt this one.
        return
    caught: list[int] = []

    def remember(number: int, _frame: FrameType | None) -> None:
        caught.append(number)

    stops = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
    handlers = {number: signal.signal(number, remember) for number in stops}
    try:
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
        for received in caught:
            signal.raise_signal(received)
