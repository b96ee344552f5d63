"""Hierarchy tags: the classes of the modules that a node ran inside."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from typing import Any

import onnx_ir as ir
from torch import nn

from enginesmith.common.base.errors import InputError
from enginesmith.common.graph.modules import TAG_KEY, module_path

DEPTH_KEY = "winml.hierarchy.depth"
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
class Tags:
    by_path: dict[str, str]

    def of(self, node: ir.Node) -> str:
        """The tag of the innermost level around the module that the node came from."""
        path = module_path(node)
        while path and path not in self.by_path:
            path = path.rpartition(".")[0]
        return self.by_path[path]

    def write(self, graph: ir.Model, full: bool) -> None:
        """After optimisation, from the module path that each node has kept."""
        for node in graph.graph.all_nodes():
            tag = self.of(node)
            node.metadata_props[TAG_KEY] = tag = tag if full else tag[tag.rindex("/") :]
            node.metadata_props[DEPTH_KEY] = str(tag.count("/"))


class Hierarchy:
    """The tree of calls in one run, which can differ from the tree of attributes."""

    def __init__(self, model: nn.Module, run: Callable[[], Any], torch_modules: Collection[str]):
        if unknown := [
            name for name in torch_modules if not isinstance(getattr(nn, name, None), type)
        ]:
            raise InputError(f"--torch-module: torch.nn has no class {unknown[0]!r}.")
        self._modules = dict(model.named_modules(remove_duplicate=False))
        self._paths = {module: path for path, module in model.named_modules()}
        self._stack: list[Level] = []
        self.levels: dict[nn.Module, Level] = {}
        self.calls = 0
        hooks = []
        for module in self._paths:
            cls = type(module)
            if not cls.__module__.startswith("torch.nn") or cls.__name__ in torch_modules:
                hooks.append(module.register_forward_pre_hook(self._enter))
                hooks.append(module.register_forward_hook(self._leave))
        try:
            run()
        finally:
            for hook in hooks:
                hook.remove()
        self.root = self.levels[model]

    def tags(self) -> "Tags":
        inside = {path: m for path, m in self._modules.items() if m in self.levels}
        return Tags({path: self.levels[module].tag for path, module in inside.items()})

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
    lines = [
        level.tag.rpartition("/")[2] + (f": {level.path}" if level.path else "") + describe(level)
    ]
    for child in level.children:
        first, rest = ("└── ", "    ") if child is level.children[-1] else ("├── ", "│   ")
        head, *tail = tree_lines(child, describe)
        lines += [first + head, *(rest + line for line in tail)]
    return lines
