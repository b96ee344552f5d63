"""Statements that can only raise an error or print. A graph is right without them."""

import ast
import functools
import inspect
import linecache
import re
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

_ONLY_TELLS = re.compile(r"print|warnings\.warn|.*\b_?log\w*\.\w+|torch\._(assert|check)\w*")


class PassedChecks(TorchFunctionMode):
    """Lets `if (std == 0).any(): raise` pass in the exporter whose tensors have no values.

    It stands innermost, so that its caller is the code that asks.
    """

    def __torch_function__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        if func is Tensor.__bool__ and not torch.jit.is_tracing():
            caller = inspect.currentframe().f_back  # type: ignore[union-attr]
            check = caller and check_at(caller.f_code.co_filename, caller.f_lineno)
            if isinstance(check, ast.Assert | ast.If):
                is_negated = isinstance(getattr(check.test, "op", None), ast.Not)
                return isinstance(check, ast.Assert) != is_negated
        return func(*args, **(kwargs or {}))


def check_at(file: str, line: int) -> ast.stmt | None:
    """The innermost one that has the line, or the first if several begin together."""
    checks = _checks_in("".join(linecache.getlines(file)))
    around = [check for check in checks if check.lineno <= line <= (check.end_lineno or 0)]
    return max(around, key=lambda check: check.lineno, default=None)


@functools.lru_cache(16)
def _checks_in(source: str) -> list[ast.stmt]:
    """An error that is caught there is a branch, and no check."""
    try:
        tree = ast.parse(source)
    except SyntaxError:
        return []
    tries = (node for node in ast.walk(tree) if isinstance(node, ast.Try) and node.handlers)
    caught = {inner for node in tries for part in node.body for inner in ast.walk(part)}
    statements = (node for node in ast.walk(tree) if isinstance(node, ast.stmt))
    return [node for node in statements if _is_check(node) and node not in caught]


def _is_check(statement: ast.stmt) -> bool:
    if isinstance(statement, ast.If):
        return all(map(_is_check, (*statement.body, *statement.orelse)))
    if isinstance(statement, ast.Expr) and isinstance(call := statement.value, ast.Call):
        return bool(_ONLY_TELLS.fullmatch(ast.unparse(call.func)))
    return isinstance(statement, ast.Assert | ast.Raise | ast.Pass)
