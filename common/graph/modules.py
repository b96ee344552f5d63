"""Where in the PyTorch model a node came from."""

import ast
import fnmatch
from collections.abc import Sequence

import onnx_ir as ir

from enginesmith.common.base.errors import InputError

MODULE_KEY = "enginesmith.module"
TAG_KEY = "winml.hierarchy.tag"
_SCOPES_KEY = "pkg.torch.onnx.name_scopes"


def module_path(node: ir.Node) -> str:
    """Such as `encoder.layer.0.attention`; empty if the file does not say."""
    if MODULE_KEY in node.metadata_props:
        return node.metadata_props[MODULE_KEY]
    if _SCOPES_KEY in node.metadata_props:
        # The enclosing modules, outermost first, and then the operator's own name.
        try:
            return str(ast.literal_eval(node.metadata_props[_SCOPES_KEY])[-2])
        except (ValueError, SyntaxError, IndexError, TypeError):
            return ""
    # The TorchScript exporter names a node `/encoder/layer.0/attention/MatMul`.
    name = node.name or ""
    return ".".join(name.split("/")[1:-1]) if name.startswith("/") else ""


def place(node: ir.Node) -> str:
    """The node's hierarchy tag if it has one, or else its module path."""
    return node.metadata_props.get(TAG_KEY) or module_path(node)


def label(node: ir.Node) -> str:
    """The node, for a message."""
    operator = f"{node.domain}::{node.op_type}" if node.domain else node.op_type
    made = f"that makes {node.outputs[0].name!r}" if node.outputs else "with no name"
    where = f" in {place(node)}" if place(node) else ""
    return f"{operator} node {repr(node.name) if node.name else made}{where}"


def matches(node: ir.Node, pattern: str) -> bool:
    """Whether a glob names the node, its operator, or a module that it is inside."""
    own = node.name or "", node.op_type
    if pattern == node.name or any(fnmatch.fnmatchcase(text, pattern) for text in own):
        return True
    for path, mark in ((module_path(node), "."), (node.metadata_props.get(TAG_KEY, ""), "/")):
        inside = f"*{mark}{pattern.strip(mark)}{mark}*"
        if path and fnmatch.fnmatchcase(f"{mark}{path}{mark}", inside):
            return True
    return False


def pinned(model: ir.Model, patterns: Sequence[str]) -> dict[ir.Node, str]:
    """The nodes that `--keep-fp32` names. A pattern that names none is a mistake."""
    pins: dict[ir.Node, str] = {}
    for pattern in patterns:
        nodes = [node for node in model.graph.all_nodes() if matches(node, pattern)]
        if not nodes:
            raise InputError(
                f"The pattern {pattern!r} matches no node name, operator or module of the graph. "
                "Patterns are globs, such as 'encoder.layer.3', '*norm*' or 'Softmax'."
            )
        pins |= dict.fromkeys(nodes, f"pinned by the pattern {pattern!r}")
    return pins
