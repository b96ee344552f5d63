"""Hierarchy tags: the classes of the modules that a node ran inside."""

import contextlib
import itertools
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from functools import partial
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


@dataclass(frozen=True)
class Hierarchy:
    """The tree of calls in one run, which can differ from the tree of attributes."""

    levels: list[Level]  # The first is the root.
    calls: int
    tags: dict[str, str]  # By every path that leads to a level's module

    def tag_of(self, node: ir.Node) -> str:
        """That of the innermost level around the module that the node came from."""
        path = module_path(node)
        while path and path not in self.tags:
            path = path.rpartition(".")[0]
        return self.tags[path]


def watched(model: nn.Module, run: Callable[[], Any], torch_modules: Collection[str]) -> Hierarchy:
    """Of torch.nn's own classes only `torch_modules` are levels."""
    for name in torch_modules:
        if not isinstance(getattr(nn, name, None), type):
            raise InputError(f"--torch-module: torch.nn has no class {name!r}.")
    levels: dict[nn.Module, Level] = {}
    stack, calls = [Level("", "", "", 0)], itertools.count()

    def enter(path: str, module: nn.Module, _inputs: Any) -> None:
        order, tag = next(calls), f"{stack[-1].tag}/{_segment(path, module)}"
        if module not in levels:
            levels[module] = Level(path, type(module).__name__, tag, order)
            stack[-1].children.append(levels[module])
        stack.append(levels[module])

    def leave(*_: Any) -> None:
        stack.pop()

    with contextlib.ExitStack() as hooks:
        for path, module in model.named_modules():
            if not _is_torchs(module) or type(module).__name__ in torch_modules:
                hooks.enter_context(module.register_forward_pre_hook(partial(enter, path)))
                hooks.enter_context(module.register_forward_hook(leave))
        run()
    named = model.named_modules(remove_duplicate=False)
    tags = {path: levels[module].tag for path, module in named if module in levels}
    return Hierarchy(list(levels.values()), next(calls), tags)


def _is_torchs(module: nn.Module) -> bool:
    return type(module).__module__.startswith("torch.nn")


def _segment(path: str, module: nn.Module) -> str:
    name, last = type(module).__name__, path.rpartition(".")[2]
    if last in _BY_ATTRIBUTE and _is_torchs(module):
        return last
    return f"{name}.{last}" if last.isdigit() else name


def tree_lines(level: Level, describe: Callable[[Level], str] = lambda _: "") -> list[str]:
    name = level.tag.rpartition("/")[2]
    lines = [name + (f": {level.path}" if level.path else "") + describe(level)]
    for child in level.children:
        first, rest = ("└── ", "    ") if child is level.children[-1] else ("├── ", "│   ")
        head, *tail = tree_lines(child, describe)
        lines += [first + head, *(rest + line for line in tail)]
    return lines
