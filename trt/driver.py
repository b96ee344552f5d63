"""The CUDA driver, through NVIDIA's own bindings. No toolkit is needed."""

import functools
from typing import Any

from enginesmith.common.base.errors import StageError


@functools.cache
def bindings() -> Any:
    from cuda.bindings import driver

    return driver


def call(name: str, *arguments: object) -> Any:
    """The function's result, or a tuple if it has several. Raises StageError for its errors."""
    status, *results = getattr(bindings(), name)(*arguments)
    if status:
        raise StageError(f"CUDA fails in {name}: {status.name}.")
    return results[0] if len(results) == 1 else tuple(results)


def starts() -> bool:
    """Whether there is a driver, and it sees a GPU."""
    try:
        call("cuInit", 0)
    except (RuntimeError, StageError):  # The bindings raise the first if they find no library.
        return False
    return True
