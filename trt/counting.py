"""Sums an engine's layers by the modules of the graph that it was built from."""

import collections
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence

import onnx_ir as ir

from enginesmith.common.graph.modules import module_path, place
from enginesmith.common.graph.products import is_product
from enginesmith.common.precision.fusions import attentions
from enginesmith.common.report.kernels import KernelCount, ModuleCount
from enginesmith.trt.layers import Layer

_MOST_ROWS, _LARGE_PART, _DEEPEST = 12, 0.25, 24
_BY_WIDTH = ("int8", "fp8", "fp16", "bf16", "fp32")


def counted(
    layers: Sequence[Layer], model: ir.Model | None, times: Mapping[str, float] | None = None
) -> KernelCount | None:
    """None if there is no list. `times` are milliseconds, by a layer's name."""
    if not layers:
        return None
    graph = list(model.graph.all_nodes()) if model else []
    named = {n.name or f"node_of_{n.outputs[0].name}": n for n in graph if n.outputs}
    nodes = [[named[name] for name in layer.nodes if name in named] for layer in layers]
    homes: dict[ir.Node, list[Layer]] = collections.defaultdict(list)
    for layer, own in zip(layers, nodes, strict=True):
        for node in own:
            homes[node].append(layer)

    def row(name: str, some: Collection[int]) -> ModuleCount:
        timed = [times[layers[i].name] for i in some if times and layers[i].name in times]
        return ModuleCount(name, len(some), _written(layers[i] for i in some), sum(timed) or None)

    parts = _by_module(layers, _paths(nodes))
    rows = [row(name, some) for name, some in parts[:_MOST_ROWS]]
    if rest := [index for _, some in parts[_MOST_ROWS:] for index in some]:
        rows.append(row(f"{len(parts) - _MOST_ROWS} others", rest))
    attending: dict[bool, list[str]] = {True: [], False: []}
    whole = ([node] for node in graph if node.op_type == "Attention")
    for chain in (*(attentions(model) if model else ()), *whole):
        is_fused = any(
            layer in homes[chain[-1]] and "mha" in layer.name.lower() for layer in homes[chain[0]]
        )
        attending[is_fused].append(module_path(chain[0]) or str(chain[0].name))
    formats = {str(n.name): _format(homes[n]) for n in graph if is_product(n) and homes[n]}
    wide = (n for n in graph if str(n.name) in formats and any(map(_is_fp32_weight, n.inputs[:2])))
    narrowed = [str(node.name) for node in wide if formats[str(node.name)] in ("fp16", "bf16")]
    attentions_by_state = attending[True], attending[False]
    return KernelCount(len(layers), _written(layers), rows, *attentions_by_state, formats, narrowed)


def _is_fp32_weight(value: ir.Value | None) -> bool:
    return value is not None and value.is_initializer() and value.dtype == ir.DataType.FLOAT


def _written(layers: Iterable[Layer]) -> int | None:
    sizes = [tensor.bytes for layer in layers for tensor in layer.written]
    return None if None in sizes else sum(filter(None, sizes))


def _paths(nodes: Sequence[Sequence[ir.Node]]) -> Iterator[list[str]]:
    """A kernel is its product's, or its last node's. One with no node is the next kernel's."""
    later: list[str] = []
    found = []
    for own in reversed(nodes):
        if placed := [node for node in own if place(node)]:
            node = next(filter(is_product, placed), placed[-1])
            path = module_path(node) or place(node).strip("/").replace("/", ".")
            later = path.split(".", _DEEPEST)
        elif own:
            later = [f"({next(filter(is_product, own), own[-1]).op_type})"]
        found.append(later or ["(no module)"])
    return reversed(found)


def _by_module(layers: Sequence[Layer], given: Iterable[list[str]]) -> list[tuple[str, list[int]]]:
    """The largest first. A module is opened while it holds much of the whole."""
    paths, is_sized = list(given), _written(layers) is not None
    found: list[tuple[str, list[int]]] = []

    def size(some: Collection[int]) -> int:
        return (_written(layers[index] for index in some) or 0) if is_sized else len(some)

    def divide(depth: int, inside: Iterable[int]) -> None:
        parts = collections.defaultdict(list)
        for index in inside:
            parts[tuple(paths[index][: depth + 1])].append(index)
        for path, some in parts.items():
            if size(some) > _LARGE_PART * whole and len(path) > depth:
                divide(depth + 1, some)
            else:
                found.append((".".join(path), some))

    whole = size(range(len(layers)))
    divide(0, range(len(layers)))
    return sorted(found, key=lambda part: -size(part[1]))


def _format(layers: Sequence[Layer]) -> str:
    """That in which a product is computed. Other kernels may only pad or copy for it."""
    own = [layer for layer in layers if layer.kind not in ("kgen", "Reformat")] or layers
    kernel = own[-1]
    ranks = [_BY_WIDTH.index(t.format) for t in kernel.read if t.format in _BY_WIDTH]
    largest = sorted(kernel.weights, key=lambda tensor: tensor.bytes or 0)[-1:]
    weights = [
        t for t in largest if len(t.shape) > 1 and max(t.shape) > 1 and kernel.kind != "kgen"
    ]
    stored = [_BY_WIDTH.index(t.format) for t in weights if t.format in _BY_WIDTH]
    return _BY_WIDTH[max(min(ranks), *stored, 0)] if ranks else "unknown"
