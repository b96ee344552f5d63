"""Runs a program that does not outlive this process, however this one ends."""

import functools
import os
import subprocess
from collections.abc import Sequence
from typing import Any

# It waits for its input to close, which the kernel does even after a SIGKILL, and then kills its
# process group. That also reaches the program's own children, such as a wrapper script's.
_WATCHDOG = ("/bin/sh", "-c", "read _; kill -KILL 0")


def run_tied(
    command: Sequence[str | os.PathLike[str]], **options: Any
) -> subprocess.CompletedProcess[Any]:
    """As `subprocess.run`, with no check of the exit status."""
    if "input" not in options:
        options["stdin"] = subprocess.DEVNULL  # Outside the terminal's group, a read would stop it.
    with subprocess.Popen(_WATCHDOG, stdin=subprocess.PIPE, preexec_fn=os.setpgrp) as watchdog:
        join = functools.partial(os.setpgid, 0, watchdog.pid)  # Python 3.10 has no `process_group`.
        return subprocess.run(command, check=False, preexec_fn=join, **options)


def run_logged(
    command: Sequence[str], given: bytes = b"", **options: Any
) -> subprocess.CompletedProcess[bytes]:
    """The finished process, with both streams as its standard output."""
    options |= {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    return run_tied(command, input=given, **options)
