"""Stand-ins for pybind11's objects, which refuse any name or argument that the real class lacks."""

import re
from collections.abc import Callable, Sequence
from typing import Any

_PLAIN: dict[str, Any] = {
    "str": str,
    "tuple": tuple,
    "list": list,
    "buffer": bytes,
    "Buffer": bytes,
}
_PLAIN |= dict.fromkeys(("int", "SupportsInt", "SupportsIndex"), int)


class Like:
    """Has those of the `members` that `kind` has."""

    def __init__(self, kind: type, **members: Any) -> None:
        vars(self)["kind"] = kind
        for name, member in members.items():
            if real := getattr(kind, name, None):
                vars(self)[name] = checked(real, member) if callable(real) else member

    def __setattr__(self, name: str, value: object) -> None:
        if not getattr(getattr(self.kind, name, None), "fset", None):  # type: ignore[attr-defined]
            raise AttributeError(f"{name} cannot be set")
        vars(self)[name] = value


def checked(real: Any, function: Callable[..., Any]) -> Callable[..., Any]:
    """`function`, for the arguments that one of the signatures in `real`'s docstring takes."""
    lists = re.findall(r"^(?:\d+\. )?\w+\((.*)\) -> ", real.__doc__, re.MULTILINE)
    signatures = [[p for p in re.split(r", (?=\w+:)", some) if p[:5] != "self:"] for some in lists]

    def call(*arguments: Any) -> Any:
        if not any(_takes([*filter(None, parameters)], arguments) for parameters in signatures):
            raise TypeError(f"{real.__name__} takes {lists}, not {arguments}")
        return function(*arguments)

    return call


def _takes(parameters: Sequence[str], arguments: Sequence[object]) -> bool:
    if len(arguments) > len(parameters) or any("=" not in p for p in parameters[len(arguments) :]):
        return False
    for parameter, argument in zip(parameters, arguments, strict=False):
        kind = parameter.split()[1].rpartition(".")[2]
        bases = {base.__name__ for base in type(argument).__mro__}
        is_pointer = kind in ("capsule", "CapsuleType") and "pybind11_object" in bases
        if not (isinstance(argument, _PLAIN.get(kind, ())) or kind in bases or is_pointer):
            return False
    return True
