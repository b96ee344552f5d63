"""Sorts a graph's nodes into the modules that they came from."""

import collections
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from enginesmith.common.report.details import NodeFacts

_DEEPEST = 24  # A longer path is cut here, since the page is drawn by recursion.


@dataclass
class Branch:
    """The counts, by format, include the modules below."""

    name: str
    counts: collections.Counter[str] = field(default_factory=collections.Counter)
    children: dict[str, "Branch"] = field(default_factory=dict)
    explained: list[tuple[NodeFacts, str]] = field(default_factory=list)  # FP32, or with a reason

    @property
    def kind(self) -> str:
        return "mixed" if len(self.counts) > 1 else next(iter(self.counts), "fp32")


def module_tree(nodes: Sequence[NodeFacts], reasons: Mapping[str, str]) -> Branch:
    root = Branch("the model")
    for node in nodes:
        mark = "/" if node.module.startswith("/") else "."
        path = [root]
        for name in filter(None, node.module.split(mark, _DEEPEST)):
            path.append(path[-1].children.setdefault(name, Branch(name)))
        for branch in path:
            branch.counts[node.format] += 1
        if not node.is_narrow or node.name in reasons:
            path[-1].explained.append((node, reasons.get(node.name, "")))
    return root
