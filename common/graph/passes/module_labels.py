"""Gives each node its module's path, in place of the exporter's own notes.

Those notes hold stack traces with the exporting machine's paths, so they are dropped: the same
model then gives the same file anywhere.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import TYPE_CHECKING

import onnx_ir as ir

from enginesmith.common.graph.modules import MODULE_KEY, module_path
from enginesmith.common.graph.passes.rewrite import Rewrite

if TYPE_CHECKING:
    from torch import nn


def label_modules(model: ir.Model, traced: nn.Module, root: str) -> None:
    """Paths are relative to the submodule `root` of the module that was traced."""
    known = {name for name, _ in traced.named_modules(remove_duplicate=False)}
    resolved: dict[str, str] = {}
    for node in model.graph.all_nodes():
        scope = _scope(node)
        if scope not in resolved:
            resolved[scope] = _resolve(scope, known)
        node.metadata_props.clear()
        node.doc_string = None
        node.metadata_props[MODULE_KEY] = f"{resolved[scope]}.".removeprefix(f"{root}.")[:-1]
        for value in node.outputs:
            value.metadata_props.clear()
    model.graph.metadata_props.clear()
    for value in (*model.graph.inputs, *model.graph.initializers.values()):
        value.metadata_props.clear()


@Rewrite
def inherit_labels(model: ir.Model) -> Iterator[ir.Node]:
    """Labels the nodes that a rewrite made with the module of a neighbour."""
    for node in model.graph.all_nodes():
        if MODULE_KEY not in node.metadata_props:
            around = (*node.predecessors(), *node.successors())
            labelled = (n.metadata_props for n in around if MODULE_KEY in n.metadata_props)
            node.metadata_props[MODULE_KEY] = next((props[MODULE_KEY] for props in labelled), "")
            yield node


def _scope(node: ir.Node) -> str:
    name = node.name or ""
    return "/".join(name.split("/")[1:-1]) if name.startswith("/") else module_path(node)


def _resolve(scope: str, known: set[str]) -> str:
    """The module that a scope stands for.

    TorchScript's scopes list the modules that were called, each by the end of its path, and
    number repeated calls: `layers/layers.0/act_1`.
    """
    path = ""
    for part in scope.split("/"):
        for ending in (part, re.sub(r"_\d+$", "", part)):
            parent, repeated = path, ending.rpartition(".")[0]
            if repeated and f".{path}".endswith(f".{repeated}") and f"{path}.{ending}" not in known:
                parent = path.removesuffix(repeated).rstrip(".")
            direct = f"{parent}.{ending}".lstrip(".")
            below = (n for n in known if n.startswith(path) and n.endswith(f".{ending}"))
            found = direct if direct in known else min(below, key=lambda n: (len(n), n), default="")
            if found:
                path = found
                break
    return path
