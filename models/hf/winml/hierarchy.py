"""Hierarchy tags: the classes of the modules that a node ran inside."""

import contextlib
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from typing import Any

import onnx_ir as ir
from torch import nn

from enginesmith.common.base.errors import InputError
from enginesmith.common.graph.modules import module_path

# winml spells these torch.nn layers by their attribute's name, and consumers match on that.
_BY_ATTRIBUTE = {"activation", "dense", "key", "query", "value"} | {
    f"{kind}_embeddings" for kind in ("position", "token_type", "word")
}


@dataclass(eq=False)
class Level:
    """A module that has a segment in the tags."""

    path: str
    class_name: str
    tag: str
    order: int
    children: list["Level"] = field(default_factory=list)


class Hierarchy:
    """The tree of calls in one run, which can differ from the tree of attributes."""

    def __init__(self, model: nn.Module, run: Callable[[], Any], torch_modules: Collection[str]):
        for name in torch_modules:
            if not isinstance(getattr(nn, name, None), type):
                raise InputError(f"--torch-module: torch.nn has no class {name!r}.")
        self._paths = {module: path for path, module in model.named_modules()}
        self._stack: list[Level] = []
        self.levels: dict[nn.Module, Level] = {}
        self.calls = 0
        with contextlib.ExitStack() as hooks:
            for module in self._paths:
                cls = type(module)
                if not cls.__module__.startswith("torch.nn") or cls.__name__ in torch_modules:
                    hooks.enter_context(module.register_forward_pre_hook(self._enter))
                    hooks.enter_context(module.register_forward_hook(self._leave))
            run()
        self.root = self.levels[model]
        named = model.named_modules(remove_duplicate=False)
        self._tags = {
            path: self.levels[module].tag for path, module in named if module in self.levels
        }

    def tag_of(self, node: ir.Node) -> str:
        """That of the innermost level around the module that the node came from."""
        path = module_path(node)
        while path and path not in self._tags:
            path = path.rpartition(".")[0]
        return self._tags[path]

    def _enter(self, module: nn.Module, _inputs: Any) -> None:
        if module not in self.levels:
            path, name = self._paths[module], type(module).__name__
            last = path.rpartition(".")[2]
            segment = f"{name}.{last}" if last.isdigit() else name
            if last in _BY_ATTRIBUTE and type(module).__module__.startswith("torch.nn"):
                segment = last
            above = self._stack[-1].tag if self._stack else ""
            self.levels[module] = Level(path, name, f"{above}/{segment}", self.calls)
            if self._stack:
                self._stack[-1].children.append(self.levels[module])
        self._stack.append(self.levels[module])
        self.calls += 1

    def _leave(self, *_: Any) -> None:
        self._stack.pop()


def tree_lines(level: Level, describe: Callable[[Level], str] = lambda _: "") -> list[str]:
    name = level.tag.rpartition("/")[2]
    lines = [name + (f": {level.path}" if level.path else "") + describe(level)]
    for child in level.children:
        first, rest = ("└── ", "    ") if child is level.children[-1] else ("├── ", "│   ")
        head, *tail = tree_lines(child, describe)
        lines += [first + head, *(rest + line for line in tail)]
    return lines
