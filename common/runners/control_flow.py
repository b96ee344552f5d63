"""If, Loop and Scan for the interpreter, so that nodes inside them are rounded and measured."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from enginesmith.common.runners.kernels import Kernel

RunGraph = Callable[[ir.Graph, Sequence[Any]], list[Any]]

# A loop that waits for convergence may never end once its values are rounded to half.
MAX_ITERATIONS = 100_000


def is_walked(node: ir.Node, opset: int) -> bool:
    """Any other node that has subgraphs is run whole, as is opset 8's Scan, which differs."""
    return not node.domain and node.op_type in ("If", "Loop", *(["Scan"] if opset > 8 else []))


def kernel(node: ir.Node, run: RunGraph) -> Kernel:
    """A function that computes a node for which `is_walked` holds."""
    return functools.partial({"If": _if, "Loop": _loop, "Scan": _scan}[node.op_type], node, run)


def _if(node: ir.Node, run: RunGraph, arguments: Sequence[Any]) -> list[Any]:
    branch = "then_branch" if arguments[0].item() else "else_branch"
    return run(node.attributes[branch].as_graph(), [])


def _loop(node: ir.Node, run: RunGraph, arguments: Sequence[Any]) -> list[Any]:
    body = node.attributes["body"].as_graph()
    count, condition = [*arguments, None][:2]
    carried = list(arguments[2:])
    going = np.array(True) if condition is None else condition
    rows: list[list[Any]] = []
    while going.item() and (count is None or len(rows) < count.item()):
        if len(rows) == MAX_ITERATIONS:
            raise RuntimeError(f"it has not ended after {MAX_ITERATIONS:,} iterations")
        going, *results = run(body, [np.array(len(rows), np.int64), going, *carried])
        carried, row = results[: len(carried)], results[len(carried) :]
        rows.append(row)
    scanned = body.outputs[1 + len(carried) :]
    return carried + [_stacked([row[i] for row in rows], v) for i, v in enumerate(scanned)]


def _scan(node: ir.Node, run: RunGraph, arguments: Sequence[Any]) -> list[Any]:
    body = node.attributes["body"].as_graph()
    states = len(arguments) - node.attributes["num_scan_inputs"].as_int()

    def setting(name: str, index: int) -> int:
        return node.attributes[name].as_ints()[index] if name in node.attributes else 0

    sequences = [
        np.moveaxis(array, setting("scan_input_axes", i), 0)[
            :: -1 if setting("scan_input_directions", i) else 1
        ]
        for i, array in enumerate(arguments[states:])
    ]
    carried, rows = list(arguments[:states]), []
    for items in zip(*sequences, strict=True):
        results = run(body, [*carried, *(np.array(item) for item in items)])
        carried = results[:states]
        rows.append(results[states:])
    for i, value in enumerate(body.outputs[states:]):
        column = [row[i] for row in rows][:: -1 if setting("scan_output_directions", i) else 1]
        stacked = np.moveaxis(_stacked(column, value), 0, setting("scan_output_axes", i))
        carried.append(np.ascontiguousarray(stacked))
    return carried


def _stacked(items: Sequence[np.ndarray], value: ir.Value) -> np.ndarray:
    if items:
        return np.stack(items)
    sides = [side if isinstance(side, int) else 0 for side in value.shape or ()]
    return np.zeros([0, *sides], value.dtype.numpy() if value.dtype else np.float32)
