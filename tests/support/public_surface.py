"""What a program can depend on: the public names' parameters, and the command's flags."""

import argparse
import dataclasses
import inspect
from collections.abc import Iterator
from typing import Any

import enginesmith
from enginesmith.models.stereo.checkpoint.load import load_checkpoint
from enginesmith.models.stereo.checkpoint.stored import save_checkpoint
from enginesmith.tools.cli.parser import parser_for

_PLAIN = bool | int | float | str | None


def parameters() -> dict[str, list[str]]:
    """Each name's parameters in order, with their kinds and their plain defaults."""
    named: dict[str, Any] = {name: getattr(enginesmith, name) for name in enginesmith.__all__}
    named |= {function.__name__: function for function in (load_checkpoint, save_checkpoint)}
    return {
        name: [
            f"{p.name} {p.kind.name}" + ("" if p.default is p.empty else f" = {_shown(p.default)}")
            for p in inspect.signature(item).parameters.values()
            if not _is_internal(item, p.name)
        ]
        for name, item in named.items()
        if not (isinstance(item, type) and issubclass(item, Exception))
    }


def flags(*words: str) -> Iterator[str]:
    """Each spelling of each flag below these command words, once for each of its choices."""
    parser = parser_for(words)
    for word in words:
        parser = _commands(parser)[word]
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            yield from (flag for word in action.choices for flag in flags(*words, word))
            continue
        for name in action.option_strings or [action.dest.upper()]:
            counts = (action.nargs, None) if action.nargs == "?" else (action.nargs,)
            for choice in action.choices or [f"nargs={count}" for count in counts]:
                yield f"{' '.join(words)} {name} {choice} = {_shown(action.default)}".strip()


def _commands(parser: argparse.ArgumentParser) -> dict[str, argparse.ArgumentParser]:
    (action,) = (a for a in parser._actions if isinstance(a, argparse._SubParsersAction))
    return action.choices


def _is_internal(item: object, name: str) -> bool:
    """A field that its class does not even print."""
    fields = dataclasses.fields(item) if dataclasses.is_dataclass(item) else ()
    return any(field.name == name and not field.repr for field in fields)


def _shown(default: object) -> str:
    return repr(default) if isinstance(default, _PLAIN) else "..."
