"""Estimates a graph's time on a GPU from what can be counted: launches, bytes and multiply-adds.

The rates are fitted to an H100 that replays ONNX Runtime's kernels as a CUDA graph, and
docs/speed.md shows how well. TensorRT fuses nodes, so an engine should take less.
"""

import collections
from collections.abc import Collection, Iterable, Mapping
from dataclasses import astuple, dataclass

import onnx_ir as ir

from enginesmith.common.graph.modules import place
from enginesmith.common.precision.formats import BF16, FP8, FP16, FP32, INT8, Format
from enginesmith.common.precision.layout import Layout, from_constants
from enginesmith.common.precision.operators import floats, takes_either
from enginesmith.common.precision.plan import Plan
from enginesmith.common.precision.share import formats_in
from enginesmith.common.runners.survey import Survey

_LAUNCH_MS = 2.2e-3
_CONVOLUTION_LAUNCHES = 3  # With its bias, and its changes of layout
_BYTES_PER_MS = 7e8  # Written. The reading that goes with it is included.
_HALF_PER_MS, _SINGLE_PER_MS = 4e10, 1.3e10  # Multiply-adds
# No 8-bit product has been timed. Twice FP16's rate is the data sheet's.
_PER_MS = {FP32: _SINGLE_PER_MS, FP16: _HALF_PER_MS, BF16: _HALF_PER_MS}
_PER_MS |= dict.fromkeys((INT8, FP8), 2 * _HALF_PER_MS)

TABLE = "estimated_time_on_an_h100"  # Its name among a report's tables

# These write nothing. TensorRT fuses Q and DQ into their neighbours.
_VIEWS = frozenset(
    {"Dropout", "Flatten", "Identity", "If", "Loop", "Reshape", "Scan", "Squeeze", "Unsqueeze"}
    | {"DequantizeLinear", "QuantizeLinear"}
)
_MOVES = (
    *("Cast", "Concat", "DepthToSpace", "Expand", "Gather", "Pad", "Scatter", "Slice"),
    *("SpaceToDepth", "Split", "Tile", "Transpose"),
)
_COUNTS = ("written_bytes", "moved_bytes", "multiply_adds")
_MOST_ROWS, _LARGE_PART = 10, 0.25


@dataclass(frozen=True)
class Estimate:
    """Of one run."""

    ms: float = 0
    launches: float = 0
    written_bytes: float = 0
    moved_bytes: float = 0  # Those of the written ones that are only copies
    multiply_adds: float = 0


def estimate(launches: float, written: float, macs: float, of: Format, moves: bool) -> Estimate:
    ms = launches * _LAUNCH_MS + written / _BYTES_PER_MS + macs / _PER_MS[of]
    return Estimate(ms, launches, written, written * moves, macs)


def total(parts: Iterable[Estimate]) -> Estimate:
    return Estimate(*map(sum, zip(*map(astuple, parts), strict=True)))


def by_node(survey: Survey) -> dict[ir.Node, Estimate]:
    """What constants and shapes alone decide is left out: a runtime computes that beforehand."""
    formats, known = formats_in(survey), from_constants(survey.interpreter.model)
    return {
        node: estimate(
            calls / survey.runs * (_CONVOLUTION_LAUNCHES if "Conv" in node.op_type else 1),
            sum(survey.written[value] for value in node.outputs) / survey.runs,
            survey.macs[node] / survey.runs,
            formats.get(node, FP32),
            node.op_type.startswith(_MOVES),
        )
        for node, calls in survey.calls.items()
        if node.op_type not in _VIEWS and node not in known
    }


def by_module(nodes: Mapping[ir.Node, Estimate]) -> dict[str, Estimate]:
    """The costliest first. A module is opened while it holds much of the time."""
    whole = total(nodes.values()).ms
    found: dict[str, Estimate] = {}

    def divide(path: list[str], inside: Collection[ir.Node]) -> None:
        parts = collections.defaultdict(list)
        for node in inside:
            parts[(*_path(node), f"({node.op_type})")[len(path)]].append(node)
        for name, part in parts.items():
            cost = total(nodes[node] for node in part)
            if cost.ms > _LARGE_PART * whole and all(len(_path(n)) > len(path) for n in part):
                divide([*path, name], part)
            else:
                found[".".join([*path, name])] = cost

    divide([], nodes)
    ranked = sorted(found, key=lambda name: -found[name].ms)
    rest = [found[name] for name in ranked[_MOST_ROWS:]]
    others = {f"{len(rest)} others": total(rest)} if rest else {}
    return {name: found[name] for name in ranked[:_MOST_ROWS]} | others


def cost_table(survey: Survey) -> list[dict[str, object]]:
    """The whole graph, and then its parts, as a report stores them."""
    nodes = by_node(survey)
    return [
        {"module": name, "ms": float(f"{part.ms:.3g}"), "launches": round(part.launches)}
        | {key: round(getattr(part, key)) for key in _COUNTS}
        for name, part in [("all", total(nodes.values())), *by_module(nodes).items()]
    ]


def _path(node: ir.Node) -> list[str]:
    where = place(node)
    return list(filter(None, where.split("/" if where.startswith("/") else ".", 24)))


class PlanCost:
    """The estimate, in ms, of the graph that a plan would give, without making that graph."""

    def __init__(self, layout: Layout, survey: Survey) -> None:
        """`survey` is of the FP32 graph."""
        self._layout, self._survey, self._nodes = layout, survey, by_node(survey)
        self._known = from_constants(layout.model)

    def __call__(self, plan: Plan) -> float:
        slots, narrow = self._layout.slots, self._layout.narrow
        narrowed = {node for node in slots if plan.format_of(node) == narrow}
        halved = {node.outputs[index] for node in narrowed for index in slots[node][1]}
        ms = 0.0
        for node, whole in self._nodes.items():
            saved = sum(self._bytes(value) for value in node.outputs if value in halved) / 2
            of = narrow if node in narrowed else FP32
            written = whole.written_bytes - saved
            ms += estimate(whole.launches, written, whole.multiply_adds, of, moves=False).ms
        cast = halved.intersection(self._layout.model.graph.outputs)
        for node in self._survey.calls:
            wanted = slots[node][0] if node in narrowed else ()
            for index, value in enumerate(() if takes_either(node) else node.inputs):
                if value is not None and (index in wanted) != (value in halved):
                    cast.update(floats([value]))
        for value in cast:
            if not value.is_initializer() and value.producer() not in self._known:
                written = self._bytes(value) / (1 if value in halved else 2)
                ms += estimate(1, written, 0, FP32, moves=True).ms
        return ms

    def _bytes(self, value: ir.Value) -> float:
        return self._survey.written[value] / self._survey.runs
