"""Sorts a graph's nodes into the modules that they came from."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from enginesmith.common.report.details import NodeFacts

_DEEPEST = 24  # A longer path is cut here, since the page is drawn by recursion.


@dataclass
class Branch:
    """The counts include the modules below."""

    name: str
    narrow: int = 0
    wide: int = 0
    children: dict[str, "Branch"] = field(default_factory=dict)
    explained: list[tuple[NodeFacts, str]] = field(default_factory=list)  # FP32 or rescaled

    @property
    def kind(self) -> str:
        return "mixed" if self.narrow and self.wide else "narrow" if self.narrow else "wide"


def module_tree(nodes: Sequence[NodeFacts], reasons: Mapping[str, str]) -> Branch:
    root = Branch("the model")
    for node in nodes:
        mark = "/" if node.module.startswith("/") else "."
        path = [root]
        for name in filter(None, node.module.split(mark, _DEEPEST)):
            path.append(path[-1].children.setdefault(name, Branch(name)))
        for branch in path:
            branch.narrow += node.is_narrow
            branch.wide += not node.is_narrow
        if not node.is_narrow or node.name in reasons:
            path[-1].explained.append((node, reasons.get(node.name, "")))
    return root
