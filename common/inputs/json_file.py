"""JSON files: those that a user gives, and results."""

import json
from pathlib import Path
from typing import Any

from enginesmith.common.base.errors import InputError


def read_json_object(path: Path) -> dict[str, Any]:
    """The object in `path`, in any encoding that JSON allows, with or without a byte-order mark."""
    try:
        content = json.loads(path.read_bytes(), object_pairs_hook=_without_repeats)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from error
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid JSON: {error}.") from error
    if not isinstance(content, dict):
        raise InputError(f"{path} must hold a JSON object, not a {type(content).__name__}.")
    return content


def write_json(path: Path, content: dict[str, Any]) -> None:
    path.write_text(json.dumps(content, indent=2, ensure_ascii=False) + "\n", encoding="utf-8")


def require_format(content: dict[str, Any], path: Path, name: str, version: int) -> None:
    """Refuses a file that is not one of ours of this kind, or that a later release wrote."""
    if content.get("format") != name:
        raise InputError(f"{path} is not in the format {name!r}.")
    if not isinstance(found := content.get("version"), int | float):
        raise InputError(f"The format version in {path} must be a number, not {found!r}.")
    if found not in range(1, version + 1):
        known = f"versions 1 to {version}" if version > 1 else "version 1"
        raise InputError(
            f"{path} has format version {found}, and this release reads {known}. "
            "Upgrade enginesmith."
        )


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    content: dict[str, Any] = {}
    for key, value in pairs:
        if key in content:
            raise ValueError(f"the key {key!r} is given twice")
        content[key] = value
    return content
