"""Finds, in one run, the nodes that magnify the rounding of their inputs, as a difference may."""

from collections.abc import Callable, Collection
from typing import Any

import numpy as np
import onnx_ir as ir

from enginesmith.common.graph.products import is_product
from enginesmith.common.precision.layout import Layout
from enginesmith.common.runners.interpreter import Hook
from enginesmith.common.runners.kernels import Kernel

_MAGNIFIES = 4  # Steps of the format. A plain rounding gives a fifth of one.
_WIDE = ("Softmax", "LogSoftmax", "Exp")  # These magnify by nature, and are tried with their kind.


def find_spots(
    layout: Layout, settled: Collection[ir.Node], run_with: Callable[[Hook], object]
) -> list[list[ir.Node]]:
    """Each such node with those that round its inputs. They help only if all of them stay FP32."""
    losing: dict[ir.Node, None] = {}

    def around(node: ir.Node, arguments: list[Any], compute: Kernel) -> list[Any]:
        results = compute(arguments)
        if node in layout.slots and _is_open(layout, settled, node) and node.op_type not in _WIDE:
            rounded = list(arguments)
            for index in layout.slots[node][0]:
                rounded[index] = layout.narrow.rounded(arguments[index]).astype(np.float32)
            with np.errstate(all="ignore"):
                exact, found = (np.asarray(r[0], np.float32) for r in (results, compute(rounded)))
                off = np.linalg.norm(found - exact) if found.shape == exact.shape else 0
                if off > _MAGNIFIES * layout.narrow.step * np.linalg.norm(exact):
                    losing[node] = None
        return results

    run_with(around)
    spots, taken = [], set()
    for node in losing:
        members = (m for n in (*_rounding_before(layout, node), node) for m in layout.unit_of(n))
        spot = [
            n for n in dict.fromkeys(members) if _is_open(layout, settled, n) and n not in taken
        ]
        taken.update(spot)
        spots += [spot] * bool(spot)
    return spots


def _is_open(layout: Layout, settled: Collection[ir.Node], node: ir.Node) -> bool:
    return node not in settled and node not in layout.followers and not is_product(node)


def _rounding_before(layout: Layout, node: ir.Node) -> list[ir.Node]:
    found: list[ir.Node] = []
    pending, seen = [node], set()
    while pending:
        for earlier in pending.pop().predecessors():
            if earlier in layout.slots and earlier not in seen:
                seen.add(earlier)
                (pending if earlier in layout.followers else found).append(earlier)
    return found
