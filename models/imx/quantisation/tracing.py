"""A module as a torch.fx graph of one input size, which is what the quantiser and the chip take.

Plain fx stops at `if x.shape[1] != 3`. Here each node is also computed, so every size is a number.
"""

import copy
import operator
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor, fx, nn

from enginesmith.common.base.errors import InputError
from enginesmith.common.runners.torch_failure import explained

_VALUE = "value"
_KNOWN = frozenset({"device", "dim", "dtype", "ndim", "shape", "size"})
_RESHAPES = frozenset({"flatten", "reshape", "view", torch.flatten, torch.reshape})
_ARITHMETIC = frozenset(
    {"add", "mul", "sub", operator.add, operator.mul, operator.sub}
    | {torch.add, torch.cat, torch.concat, torch.mul, torch.sub}
)


class _Proxy(fx.Proxy):
    def __getattr__(self, name: str) -> Any:
        if name in _KNOWN:
            return getattr(self.node.meta[_VALUE], name)
        return super().__getattr__(name)

    def __len__(self) -> int:
        return len(self.node.meta[_VALUE])

    def __iter__(self) -> Iterator[Any]:
        return (operator.getitem(self, index) for index in range(len(self)))


class _Tracer(fx.Tracer):
    def __init__(self, example: Tensor) -> None:
        super().__init__()
        self.proxy_buffer_attributes = True
        self._example, self._computing = example, False

    def proxy(self, node: fx.Node) -> fx.Proxy:
        self._computing = True
        try:
            node.meta[_VALUE] = self._computed(node)
        finally:
            self._computing = False
        return _Proxy(node, self)

    def call_module(self, m: nn.Module, forward: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        if self._computing:
            return forward(*args, **kwargs)
        return super().call_module(m, forward, args, kwargs)

    def getattr(self, attr: str, attr_val: Any, parameter_proxy_cache: Any) -> Any:
        if self._computing:
            return attr_val
        return super().getattr(attr, attr_val, parameter_proxy_cache)

    def _computed(self, node: fx.Node) -> Any:
        if node.op == "placeholder":
            return self._example
        if node.op == "get_attr":
            return operator.attrgetter(str(node.target))(self.root)
        args, kwargs = fx.node.map_arg((node.args, node.kwargs), self._value_of)
        if node.op == "call_method":
            return getattr(args[0], str(node.target))(*args[1:], **kwargs)
        target = node.target if callable(node.target) else self.root.get_submodule(node.target)
        return target(*args, **kwargs)

    def _value_of(self, node: fx.Node) -> Any:
        return node.meta[_VALUE] if _VALUE in node.meta else self._computed(node)


def trace(module: nn.Module, shape: tuple[int, ...]) -> fx.GraphModule:
    """`shape` is (C, H, W). The graph takes any batch size, and returns a tensor or a tuple."""
    tracer = _Tracer(torch.rand(1, *shape))
    try:
        with torch.no_grad():
            graph = tracer.trace(module)
    except Exception as error:  # Whatever the model's code makes of a traced tensor
        raise InputError(f"The model is no fixed graph of layers: {explained(error)}") from error
    for node in graph.nodes:
        _simplify(node)
    traced = fx.GraphModule(tracer.root, graph).eval()
    graph.eliminate_dead_code()
    for node in list(graph.nodes):
        _fold_gain(node, traced)
    graph.eliminate_dead_code()
    for node in graph.nodes:
        node.type = None
        if isinstance(value := node.meta.pop(_VALUE, None), Tensor):
            node.meta["shape"] = tuple(value.shape)
    traced.delete_all_unused_submodules()
    traced.recompile()
    return traced


def _simplify(node: fx.Node) -> None:
    value = node.meta.get(_VALUE)
    if node.op == "output":
        flat: list[fx.Node] = []
        fx.node.map_arg(node.args, flat.append)
        node.args = (flat[0] if len(flat) == 1 else tuple(flat),)
    elif node.op not in ("call_method", "call_function") or value is None:
        return
    elif node.target in _RESHAPES:
        node.op, node.target, node.kwargs = "call_function", torch.reshape, {}
        node.args = (node.args[0], (-1, *value.shape[1:]))
    elif node.target in ("chunk", torch.chunk):  # It would be exported as arithmetic on shapes.
        axis = node.args[2] if len(node.args) > 2 else node.kwargs.get("dim", 0)
        node.op, node.target, node.kwargs = "call_function", torch.split, {}
        node.args = (node.args[0], [part.shape[axis] for part in value], axis)


def _fold_gain(node: fx.Node, traced: fx.GraphModule) -> None:
    """A factor for each channel goes into the convolution after it, which saves two roundings."""
    if node.target is not operator.mul or len(node.users) != 1 or len(node.all_input_nodes) != 2:
        return
    (data, factor), (reader,) = node.all_input_nodes, node.users
    conv = traced.get_submodule(str(reader.target)) if reader.op == "call_module" else None
    if factor.op != "get_attr" or not isinstance(conv, nn.Conv2d) or conv.groups != 1:
        return
    gain = operator.attrgetter(str(factor.target))(traced)
    if gain.shape == (1, conv.in_channels, 1, 1):
        scaled = copy.deepcopy(conv)  # The float model, which the gate compares with, has it too.
        scaled.weight = nn.Parameter(conv.weight.detach() * gain)
        reader.target, reader.args = f"{reader.name}_scaled", (data,)
        traced.add_submodule(reader.target, scaled)


def coordinate_nodes(traced: fx.GraphModule) -> list[str]:
    """The nodes that need 16 bits: in 8, a coordinate of 640 px would move in steps of 4.

    They are the arithmetic after the last layers that uses a grid of constants, or follows it.
    """
    after_layers: set[fx.Node] = set()
    for node in reversed(traced.graph.nodes):
        if node.op != "call_module" and after_layers.issuperset(node.users):
            after_layers.add(node)
    placed: dict[fx.Node, None] = {}
    for node in filter(after_layers.__contains__, traced.graph.nodes):
        if any(source.op == "get_attr" or source in placed for source in node.all_input_nodes):
            placed[node] = None
    return [node.name for node in placed if node.target in _ARITHMETIC]


def logit_nodes(traced: fx.GraphModule) -> list[str]:
    """Dense layers that give an output. In 8 bits the two best of 1,000 classes would often tie."""
    last = (node for node in traced.graph.output_node().all_input_nodes if node.op == "call_module")
    return [n.name for n in last if isinstance(traced.get_submodule(str(n.target)), nn.Linear)]


def chance_nodes(traced: fx.GraphModule) -> list[str]:
    """The sigmoids and softmaxes, whose range is 0..1 whatever calibration happens to see."""
    kinds = {"sigmoid", "softmax", torch.sigmoid, torch.softmax}
    return [n.name for n in traced.graph.nodes if n.op != "call_module" and n.target in kinds]
