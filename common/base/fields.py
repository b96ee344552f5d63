"""Validates dataclasses by pydantic: those that a program gives, and those that are stored."""

import dataclasses
import functools
from pathlib import Path
from typing import Annotated, Any, TypeVar

import pydantic

from enginesmith.common.base.errors import InputError

# One string is one name, and not its letters.
Names = Annotated[
    tuple[str, ...], pydantic.BeforeValidator(lambda x: (x,) if isinstance(x, str) else x)
]
UserPath = Annotated[Path, pydantic.AfterValidator(Path.expanduser)]
_Record = TypeVar("_Record")
_adapter = functools.cache(pydantic.TypeAdapter)


def validate(instance: Any, **types: Any) -> None:
    """For `__post_init__`: converts these fields to these types, or else all to their own."""
    for name, kind in (types or {f.name: f.type for f in dataclasses.fields(instance)}).items():
        value = getattr(instance, name)
        try:
            object.__setattr__(instance, name, _adapter(kind).validate_python(value))
        except pydantic.ValidationError as error:
            field, cause = f"{type(instance).__name__}.{name}", error.errors()[0]["msg"]
            raise InputError(f"{field} cannot be {value!r}. {cause}.") from error


def parsed(kind: type[_Record], content: object, path: Path) -> _Record:
    """`content` is the JSON of the file `path`."""
    try:
        return _adapter(kind).validate_python(content)  # type: ignore[arg-type]
    except pydantic.ValidationError as error:
        first = error.errors()[0]
        where = ".".join(map(str, first["loc"]))
        raise InputError(f"{path} is malformed at {where}: {first['msg']}.") from error
