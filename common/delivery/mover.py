"""`mover.py BIN SOURCE TARGET...` makes all the renames or none, and then removes the folder BIN.

`staging` runs it as a process of its own.
"""

import contextlib
import shutil
import sys
from collections.abc import Sequence
from pathlib import Path


def move_all(paths: Sequence[Path]) -> None:
    moves = list(zip(paths[::2], paths[1::2], strict=True))
    with contextlib.ExitStack() as undo:
        for source, target in moves:
            for folder in (folder for folder in reversed(target.parents) if not folder.exists()):
                folder.mkdir()
                undo.callback(folder.rmdir)
            source.rename(target)
            undo.callback(target.rename, source)
        undo.pop_all()


if __name__ == "__main__":
    try:
        move_all([Path(argument) for argument in sys.argv[2:]])
    except OSError as error:
        print(error.strerror)
        sys.exit(1)
    shutil.rmtree(sys.argv[1])
