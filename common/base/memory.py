"""Gives memory back between stages, so that a large model's peak is that of one stage."""

import ctypes
import gc
import os
from pathlib import Path

# With PyTorch loaded a collection takes half a second, which is most of a small model's stage. So
# a process that is under the first size collects only once it has grown by the second.
_SMALL, _GROWTH = 2**30, 2**28
_after_the_last = 0


def release_memory() -> None:
    """A graph is full of cycles, and glibc keeps the freed blocks that lie between live ones."""
    global _after_the_last
    if _private_bytes() > min(_SMALL, _after_the_last + _GROWTH):
        gc.collect()
        ctypes.CDLL("libc.so.6").malloc_trim(0)
        _after_the_last = _private_bytes()


def _private_bytes() -> int:
    """What is resident, without the libraries and the other mapped files."""
    _, resident, shared, *_ = map(int, Path("/proc/self/statm").read_text().split())
    return (resident - shared) * os.sysconf("SC_PAGE_SIZE")
