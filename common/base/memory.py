"""Gives memory back between stages, so that a large model's peak is that of one stage."""

import ctypes
import gc


def release_memory() -> None:
    """A graph is full of cycles, and glibc keeps the freed blocks that lie between live ones."""
    gc.collect()
    ctypes.CDLL("libc.so.6").malloc_trim(0)
