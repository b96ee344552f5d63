"""Lets a frozen dataclass take its fields as Python programs usually give them."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from enginesmith.common.base.errors import InputError


def convert_fields(instance: object, **converters: Callable[[Any], object]) -> None:
    """For `__post_init__`. A field that is None stays so."""
    for name, convert in converters.items():
        if (value := getattr(instance, name)) is not None:
            try:
                object.__setattr__(instance, name, convert(value))
            except (AttributeError, TypeError, ValueError) as error:
                kind = type(instance).__name__
                raise InputError(f"{kind}.{name} cannot be {value!r}: {error}.") from error


def names(value: Any) -> tuple[str, ...]:
    """One string is one name, and not its letters."""
    return (value,) if isinstance(value, str) else tuple(value)


def path(value: str | os.PathLike[str]) -> Path:
    return Path(value).expanduser()
