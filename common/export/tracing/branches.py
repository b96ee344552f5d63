"""Finds where a model's code branches on a dynamic size. A graph holds only the branch traced.

The exporter runs the code on symbolic sizes, and has to give Python a plain answer whenever Python
asks for one. Each such answer is a guard: a condition that the graph is true only under.
"""

import contextlib
import itertools
import math
import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from types import FrameType
from typing import Any

import sympy
import torch
from torch.fx.experimental.symbolic_shapes import SYMPY_INTERP
from torch.overrides import TorchFunctionMode
from torch.utils._sympy.printers import PythonPrinter

from enginesmith.common.gates.inputs.sizes import Sizes

_ANSWERS = {
    getattr(kind, method).__code__
    for kind, method in (
        (torch.SymBool, "__bool__"),
        (torch.SymInt, "__int__"),
        (torch.SymInt, "__index__"),
        (torch.SymFloat, "__bool__"),
        (torch.SymFloat, "__float__"),
    )
}
# Their branches are mostly short cuts, which the user cannot change. Those are tried, not refused.
LIBRARIES = ("torch", "torchvision", "transformers", "timm")
_RECURRENT = (torch.gru, torch.lstm, torch.rnn_relu, torch.rnn_tanh)
_MOST_POINTS = 2**17
_NAMES = dict(SYMPY_INTERP)  # What a guard, printed as Python, may use


@dataclass(frozen=True)
class Branch:
    condition: sympy.Basic  # In symbols that are named by `axes`
    axes: tuple[tuple[str, str], ...]  # Each symbol, and its axis
    where: str = ""  # File and line, if it is not PyTorch's own
    is_the_users: bool = False

    def other_sides(self, ranges: Mapping[str, range], own: Sizes) -> Iterator[Sizes]:
        """Sizes in the ranges at which the condition is false."""
        code, axes = self._code(), sorted({axis for _, axis in self.axes})
        constants = {abs(int(n)) for n in self.condition.atoms(sympy.Integer)}
        most = max(int((_MOST_POINTS if self.where else 2**10) ** (1 / len(axes))), 2)
        along = [_points(ranges[axis], constants, most) for axis in axes]
        alone = (
            {**own, axis: size}
            for axis in (axes if len(axes) > 1 and self.where else ())
            for size in _points(ranges[axis], constants, _MOST_POINTS)
        )
        grid = (dict(zip(axes, sizes, strict=True)) for sizes in itertools.product(*along))
        for sizes in itertools.chain(alone, grid):
            if not self._holds(code, sizes):
                yield {axis: sizes[axis] for axis in axes}

    def true_for(self, ranges: Mapping[str, range]) -> str:
        """The sizes for which a graph that took this branch is right."""
        (axis, *others), code = sorted({axis for _, axis in self.axes}), self._code()
        if others or len(ranges[axis]) > _MOST_POINTS:
            named = {sympy.Symbol(s): sympy.Symbol(a) for s, a in self.axes}
            symbols = {s: named[sympy.Symbol(str(s))] for s in self.condition.free_symbols}
            return f"sizes with {self.condition.xreplace(symbols)}"
        groups = itertools.groupby(ranges[axis], lambda size: self._holds(code, {axis: size}))
        runs = [list(run) for holds, run in groups if holds]
        spans = [f"{run[0]} to {run[-1]}" if len(run) > 1 else str(run[0]) for run in runs]
        listed = ", ".join(spans[:6]) or "outside the range"
        return f"{axis} {listed}, ..." if len(spans) > 6 else f"{axis} {listed}"

    def _code(self) -> Any:
        return compile(PythonPrinter().doprint(self.condition), "<guard>", "eval")

    def _holds(self, code: Any, sizes: Sizes) -> bool:
        try:
            return bool(eval(code, _NAMES, {symbol: sizes[axis] for symbol, axis in self.axes}))
        except (ArithmeticError, ValueError):  # Only a size that the model cannot do
            return True


class Watcher:
    """Collects the guards of every symbolic run of a module that it stands around."""

    def __init__(self, axes: Sequence[Mapping[int, str]]) -> None:
        """`axes` has the names of each input's dynamic axes."""
        self._axes = axes
        self._found: dict[Branch, None] = {}
        self._symbols: dict[sympy.Basic, str] = {}
        # An operator that fixes an axis hides every later branch on it.
        self.has_seen_all = False

    @property
    def branches(self) -> list[Branch]:
        """Those with a line first."""
        return sorted(self._found, key=lambda branch: not branch.where)

    @contextlib.contextmanager
    def around(self, inputs: Sequence[torch.Tensor]) -> Iterator[None]:
        sides: list[tuple[Any, str]] = [
            (tensor.shape[index], name)
            for tensor, axes in zip(inputs, self._axes, strict=True)
            for index, name in axes.items()
        ]
        nodes: list[tuple[Any, str]] = [
            (side.node, name) for side, name in sides if isinstance(side, torch.SymInt)
        ]
        if not nodes:
            yield
            return
        self._symbols = {node.expr: name for node, name in nodes}
        # The exporter keeps no line for most guards, so the moment of each answer is watched.
        before = sys.gettrace()
        sys.settrace(self._on_call)
        try:
            yield
        finally:
            sys.settrace(before)
        guards = nodes[0][0].shape_env
        for guard in (*guards.guards, *itertools.chain(*guards.deferred_runtime_asserts.values())):
            self._add(guard.expr)
        self.has_seen_all = not any(node.expr.is_number for node, _ in nodes)

    def _on_call(self, frame: FrameType, _event: str, _argument: object) -> None:
        if frame.f_code not in _ANSWERS:
            return
        node, caller = frame.f_locals["self"].node, frame.f_back
        while caller and caller.f_code.co_filename == torch.__file__:
            caller = caller.f_back
        if caller is None or getattr(node, "hint", None) is None:
            return
        package = caller.f_globals.get("__name__", "").partition(".")[0]
        if node.pytype is bool:
            condition = node.expr if node.hint else sympy.Not(node.expr)
        elif frame.f_code.co_name == "__bool__":
            condition = (sympy.Ne if node.hint else sympy.Eq)(node.expr, 0)
        else:
            condition = sympy.Eq(node.expr, node.hint)
        where = "" if package == "torch" else f"{caller.f_code.co_filename}:{caller.f_lineno}"
        self._add(condition, where, package not in LIBRARIES)

    def _add(self, condition: sympy.Basic, where: str = "", is_the_users: bool = False) -> None:
        symbols = condition.free_symbols
        if symbols and symbols <= self._symbols.keys():
            axes = tuple(sorted((str(symbol), self._symbols[symbol]) for symbol in symbols))
            self._found[Branch(condition, axes, where, is_the_users)] = None


class ShapesOnly(TorchFunctionMode):
    """Gives a recurrent layer's results their shapes. Running it would fix its length."""

    def __torch_function__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        if func in _RECURRENT and not isinstance(args[3], list | tuple):  # Else a packed sequence
            data, states, is_two_way = args[0], args[1], args[7]
            states = list(states) if isinstance(states, list | tuple) else [states]
            width = states[0].shape[-1] * (2 if is_two_way else 1)
            return data.new_zeros(*data.shape[:2], width), *(state.clone() for state in states)
        return func(*args, **(kwargs or {}))


def _points(sizes: range, constants: set[int], most: int) -> list[int]:
    """Every size, or where those are too many, a spread of them and those beside a constant."""
    stride = math.ceil(len(sizes) / most) | 1
    near = {n + shift for n in constants for shift in (-sizes.step, -1, 0, 1, sizes.step)}
    return sorted({*sizes[::stride], sizes[-1], *(size for size in near if size in sizes)})
