"""Makes a set of files appear together, or not at all."""

import contextlib
import fcntl
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from enginesmith.common.base import ledger
from enginesmith.common.base.errors import InputError, StageError

_PREFIX = ".enginesmith-"
_MOVER = Path(__file__).with_name("mover.py")


class Staging:
    """A hidden folder beside the destination, so that publishing is only renaming."""

    def __init__(self, destination: Path, scratch: Path) -> None:
        self.destination = destination
        self.folder = scratch / "new"
        self._replaced = scratch / "old"
        self._lock: int | None = None
        self.folder.mkdir()
        self._replaced.mkdir()

    @contextlib.contextmanager
    def exclusive(self) -> Iterator[int]:
        """No other run reads or changes the destination meanwhile. It may be nested."""
        with contextlib.ExitStack() as stack:
            if self._lock is None:
                self._lock = stack.enter_context(locked(self.destination))
                stack.callback(setattr, self, "_lock", None)
            yield self._lock

    def write(self, name: str, content: bytes | Path) -> None:
        """A path is copied. A name such as `tables/a.json` makes a folder."""
        (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, Path):
            shutil.copyfile(content, self.folder / name)
        else:
            (self.folder / name).write_bytes(content)

    def publish(self, names: Sequence[str], superseded: Iterable[str] = ()) -> None:
        """Moves `names` to the destination, in order, and removes the `superseded` files there.

        Every old file leaves before the first new one arrives, the last name's first. After an
        error the old files are put back. The moves are made by a process of their own, which
        finishes them even if this one is killed.
        """
        self.check_names(names)
        with self.exclusive() as lock, _signals_deferred():
            stale = [name for name in superseded if not ledger.is_input(self.destination / name)]
            leaving = dict.fromkeys([*reversed(names), *stale])
            old = [name for name in leaving if (self.destination / name).is_file()]
            moves = [(self.destination / n, self._replaced / n) for n in old]
            moves += [(self.folder / name, self.destination / name) for name in names]
            paths = [path for move in moves for path in move]
            done = subprocess.run(
                [sys.executable, "-I", "-S", _MOVER, self._replaced, *paths],
                capture_output=True,
                check=False,
                start_new_session=True,
                pass_fds=[lock],  # So that no other run sees the folder until it has finished
            )
            for folder in {(self.destination / name).parent for name in leaving if "/" in name}:
                with contextlib.suppress(OSError):  # Only an empty one goes.
                    folder.rmdir()
            if done.returncode:
                cause = done.stdout.decode().strip() or "the files could not be renamed"
                raise OSError(0, cause)
            ledger.enter_written(*(self.destination / name for name in names))

    def check_names(self, names: Iterable[str]) -> None:
        """Refuses names that a file could not take, which is best known before the work."""
        for name in names:
            ledger.require_no_input(self.destination / name)
            if (self.destination / name).is_dir():
                raise InputError(
                    f"Cannot write {self.destination / name}: a folder has that name. "
                    "Choose another output name."
                )
            if (folder := (self.destination / name).parent).is_file():
                raise InputError(
                    f"Cannot make the folder {folder}: a file has that name. "
                    "Choose another output name."
                )


@contextlib.contextmanager
def staged(destination: Path) -> Iterator[Staging]:
    """Yields a staging area for `destination`; what is not published is removed afterwards."""
    with contextlib.ExitStack() as stack:
        try:
            destination.mkdir(parents=True, exist_ok=True)
            with locked(destination):
                _remove_abandoned(destination)
                scratch = tempfile.mkdtemp(prefix=_PREFIX, dir=destination)
                stack.enter_context(locked(Path(scratch)))
                stack.callback(_remove, Path(scratch))
                staging = Staging(destination, Path(scratch))
        except OSError as error:
            cause = "it is not a folder" if isinstance(error, FileExistsError) else error.strerror
            if os.path.lexists(destination) and not os.path.exists(destination):  # noqa: PTH110
                cause = "it is a link that leads nowhere"
            raise InputError(
                f"Cannot write to {destination}: {cause}. Choose another output folder."
            ) from error
        try:
            yield staging
        except OSError as error:
            raise StageError(
                f"Cannot write the results to {destination}: {error.strerror or error}. "
                "Earlier results there are unchanged."
            ) from error


def _remove_abandoned(destination: Path) -> None:
    """Clears what a killed run left."""
    for scratch in filter(Path.is_dir, destination.glob(f"{_PREFIX}*")):
        with contextlib.suppress(OSError), locked(scratch, wait=False):
            _remove(scratch)


def _remove(scratch: Path) -> None:
    """Old files are there only if the machine stopped in mid-move, and may be the only copy."""
    if not any(path.is_file() for path in scratch.glob("old/**/*")):
        shutil.rmtree(scratch, ignore_errors=True)


@contextlib.contextmanager
def locked(folder: Path, wait: bool = True, shared: bool = False) -> Iterator[int]:
    """Raises BlockingIOError if another process holds the folder and `wait` is false."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        kind = fcntl.LOCK_SH if shared else fcntl.LOCK_EX
        fcntl.flock(descriptor, kind | (0 if wait else fcntl.LOCK_NB))
        yield descriptor
    finally:
        os.close(descriptor)


@contextlib.contextmanager
def locked_if_possible(folder: Path, shared: bool = False) -> Iterator[None]:
    """A folder that cannot be opened has nothing to wait for."""
    with contextlib.ExitStack() as stack:
        with contextlib.suppress(OSError):
            stack.enter_context(locked(folder, shared=shared))
        yield


@contextlib.contextmanager
def _signals_deferred() -> Iterator[None]:
    if threading.current_thread() is not threading.main_thread():
        yield  # Handlers run in the main thread only, so none can interrupt this one.
        return
    caught: list[int] = []
    stops = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
    handlers = {number: signal.signal(number, lambda n, _: caught.append(n)) for number in stops}
    try:
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
        for received in caught:
            signal.raise_signal(received)
