"""Runs a contender as a process of its own, and prints the results as a table."""

import contextlib
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from enginesmith.common.base.paths import enter_users_folder

ENGINESMITH = (sys.executable, "-P", "-m", "enginesmith.tools.cli.main")
Row = dict[str, object]


@dataclass(frozen=True)
class Cost:
    seconds: float  # By the clock, start-up included
    cpu_seconds: float
    peak_bytes: int  # Resident, of the process and those below it together
    output: str

    @property
    def report(self) -> Any:
        return json.loads(self.output)

    @property
    def peak_gb(self) -> str:
        return f"{self.peak_bytes / 1e9:.1f}"


class ContenderError(Exception):
    pass


def measure(command: Sequence[str | Path], environment: Mapping[str, str] | None = None) -> Cost:
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as log:
        start = time.perf_counter()
        process = subprocess.Popen(
            command, stdout=output, stderr=log, env=os.environ | dict(environment or {})
        )
        together = 0
        while not os.waitid(os.P_PID, process.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT):
            together = max(together, _resident_bytes(process.pid), _kept(process.pid, "VmHWM"))
            time.sleep(0.2)
        _, status, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - start
        process.returncode = os.waitstatus_to_exitcode(status)
        output.seek(0)
        log.seek(0)
        if process.returncode:
            raise ContenderError((log.read() or output.read())[-1500:])
        return Cost(seconds, usage.ru_utime + usage.ru_stime, together, output.read())


def _resident_bytes(pid: int) -> int:
    with contextlib.suppress(OSError):  # It may have ended.
        tasks = Path(f"/proc/{pid}/task").glob("*/children")
        below = sum(_resident_bytes(int(c)) for t in tasks for c in t.read_text().split())
        return _kept(pid, "VmRSS") + below
    return 0


def _kept(pid: int, figure: str) -> int:
    """From /proc, since the peak that `wait4` gives starts at that of the parent."""
    found = re.search(rf"{figure}:\s*(\d+) kB", Path(f"/proc/{pid}/status").read_text())
    return 1024 * int(found[1]) if found else 0


def peer_python(variable: str) -> Path:
    """The interpreter of the peer's environment, whose lock the target names in `variable`.

    Call it before leaving the folder that Bazel starts a program in.
    """
    return Path(os.environ[variable]).resolve().parent / "venv/bin/python"


def enginesmith(*words: str | Path) -> Cost:
    """The cost of a command, whose output is its JSON report."""
    return measure([*ENGINESMITH, *words, "--json"])


@contextlib.contextmanager
def scratch_folder() -> Iterator[Path]:
    """Also makes relative paths the user's."""
    enter_users_folder()
    with tempfile.TemporaryDirectory() as scratch:
        yield Path(scratch)


def show(rows: Iterable[Mapping[str, object]]) -> None:
    """Prints each row as it comes, under its titles. A row with a new title begins a new table."""
    titles: list[str] = []
    for row in rows:
        if row.keys() - titles:
            titles = list(row)
            print(f"\n| {' | '.join(titles)} |\n{'| --- ' * len(titles)}|")
        print(f"| {' | '.join(str(row.get(title, '')) for title in titles)} |", flush=True)
