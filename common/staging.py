"""Makes a set of files appear together, or not at all."""

import contextlib
import signal
import tempfile
import threading
from collections.abc import Iterable, Iterator
from pathlib import Path
from types import FrameType

from enginesmith.common.errors import InputError


class Staging:
    """A hidden folder beside the destination, so that publishing is only renaming."""

    def __init__(self, destination: Path, scratch: Path) -> None:
        self.destination = destination
        self.folder = scratch / "new"
        self._replaced = scratch / "old"
        self.folder.mkdir()
        self._replaced.mkdir()

    def publish(self, names: Iterable[str], superseded: Iterable[str] = ()) -> None:
        """Moves `names` to the destination, in order, and removes the `superseded` files there.

        Every old file leaves before the first new one arrives, so that even a power cut cannot
        leave a mixture. After an error the old files are put back.
        """
        names = list(names)
        self.check_names(names)
        old = [n for n in {*names, *superseded} if (self.destination / n).is_file()]
        moves = [(self.destination / name, self._replaced / name) for name in old]
        moves += [(self.folder / name, self.destination / name) for name in names]
        with _signals_deferred(), contextlib.ExitStack() as undo:
            for source, target in moves:
                source.rename(target)
                undo.callback(target.rename, source)
            undo.pop_all()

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
    try:
        destination.mkdir(parents=True, exist_ok=True)
        scratch = tempfile.TemporaryDirectory(prefix=".enginesmith-", dir=destination)
    except OSError as error:
        cause = "it is not a folder" if isinstance(error, FileExistsError) else error.strerror
        raise InputError(
            f"Cannot write to {destination}: {cause}. Choose another output folder."
        ) from error
    with scratch:
        yield Staging(destination, Path(scratch.name))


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
