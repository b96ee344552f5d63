"""Finds where a model's code turns a traced tensor into a Python value.

TorchScript records only the value that it saw, so the graph is wrong wherever that differs.
"""

import inspect
import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

from enginesmith.common.export import float_copy
from enginesmith.common.export.tracing import checks, dynamic_ops, exact_ops, masked_attention
from enginesmith.common.export.tracing.branches import LIBRARIES

_MODES = checks, dynamic_ops, exact_ops, float_copy, masked_attention
_PLUMBING = (__name__, *(mode.__name__ for mode in _MODES), "torch._tensor", "torch.overrides")
_CONVERSIONS = frozenset(
    {"__bool__", "__int__", "__index__", "__float__", "__complex__", "__array__", "__contains__"}
    | {"item", "tolist", "numpy", "is_nonzero", "equal", "allclose"}
)
_ASKS_A_SIZE = frozenset({"aten::size", "aten::numel"})
_SIZED_BY_VALUES = re.compile("nonzero|masked_select|unique|argwhere|nms")


@dataclass(frozen=True)
class Read:
    file: str
    line: int
    is_the_users: bool
    is_of_values: bool  # Of the inputs
    is_a_test: bool  # It gives a bool, and not a number.
    sizes: tuple[int, ...]  # Those that it was computed from

    @property
    def where(self) -> str:
        return f"{self.file}:{self.line}"

    def decides(self) -> bool:
        """False if its statement can only raise an error, or print."""
        return checks.check_at(self.file, self.line) is None


class Reads(TorchFunctionMode):
    """Stands around a module while TorchScript traces it."""

    def __init__(self, inputs: Sequence[Tensor], found: dict[Read, None]) -> None:
        super().__init__()
        self._inputs, self._found = {_traced(tensor).unique() for tensor in inputs}, found

    def __torch_function__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        if (name := getattr(func, "__name__", "")) in _CONVERSIONS or name == "__len__":
            self._note([_traced(a) for a in args if isinstance(a, Tensor)], name)
        return func(*args, **(kwargs or {}))

    def _note(self, values: list[Any], conversion: str) -> None:
        caller, is_length = inspect.currentframe(), conversion == "__len__"
        while caller and caller.f_globals.get("__name__", "").startswith(_PLUMBING):
            caller = caller.f_back
        assert caller is not None
        nodes = [] if is_length else list(_ancestors(values, stop_at=_ASKS_A_SIZE))
        asking = [list(node.inputs()) for node in nodes if node.kind() in _ASKS_A_SIZE]
        asked = [(values[0], 0)] if is_length else [(a[0], _index(a[1:])) for a in asking]
        read = [] if is_length else [*values, *(v for node in nodes for v in _data_of(node))]
        is_of_values = any(value.unique() in self._inputs for value in read)
        sized = _ancestors([tensor for tensor, axis in asked], stop_at=())
        is_of_values |= any(map(_is_sized_by_values, sized))
        sizes = (side for tensor, axis in asked for side in _sides(tensor, axis))
        is_the_users = caller.f_globals.get("__name__", "").partition(".")[0] not in LIBRARIES
        place = caller.f_code.co_filename, caller.f_lineno
        found = Read(*place, is_the_users, is_of_values, conversion == "__bool__", tuple(sizes))
        self._found[found] = None


def _traced(tensor: Tensor) -> Any:
    return torch._C._get_value_trace(tensor)  # type: ignore[attr-defined]


def _data_of(node: Any) -> list[Any]:
    return [] if node.kind() in _ASKS_A_SIZE else list(node.inputs())


def _ancestors(values: list[Any], stop_at: Collection[str]) -> Iterator[Any]:
    """The nodes that the values come from."""
    pending, seen = list(values), set()
    while pending:
        if (value := pending.pop()).unique() not in seen:
            seen.add(value.unique())
            yield (node := value.node())
            pending += () if node.kind() in stop_at else node.inputs()


def _index(given: list[Any]) -> int | None:
    return given[0].toIValue() if given else None


def _sides(tensor: Any, axis: int | None) -> list[int]:
    sides = tensor.type().sizes() or []
    return sides if axis is None or not sides else [sides[axis]]


def _is_sized_by_values(node: Any) -> bool:
    given = list(node.inputs())
    if node.kind() == "aten::index":
        indices = (v.type() for v in given[1].node().inputs())
        return any(t.kind() == "TensorType" and t.scalarType() == "Bool" for t in indices)
    is_nonzero = node.kind() == "aten::where" and len(given) == 1
    return is_nonzero or bool(_SIZED_BY_VALUES.search(node.kind()))
