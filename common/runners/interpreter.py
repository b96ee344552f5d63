"""Walks a graph node by node: the emulation, and the planner's instrument.

A node of a narrow type computes in FP32 and rounds its result, as a GPU kernel with FP32
accumulation does. A tensor is freed after its last use, so memory follows the graph's width and
not its depth.
"""

import collections
import contextlib
import functools
from collections.abc import Callable, MutableMapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx_ir as ir

from enginesmith.common.base import progress
from enginesmith.common.base.arrays import Arrays
from enginesmith.common.base.errors import EnginesmithError, InputError
from enginesmith.common.graph.chance import is_random
from enginesmith.common.graph.files import subgraphs, weight_bytes
from enginesmith.common.graph.modules import label
from enginesmith.common.runners import control_flow
from enginesmith.common.runners.draws import Draws, drawn
from enginesmith.common.runners.kernels import NARROW, Kernel, cast, kernel
from enginesmith.common.runners.one_session import OneSession, Open, on_cpu
from enginesmith.common.runners.onnx_runtime import as_arrays

# Stands around each node: gets its arguments and its kernel, and returns its results.
Hook = Callable[[ir.Node, list[Any], Kernel], list[Any]]
Scope = MutableMapping[ir.Value, Any]
_LARGE = 10**9  # Bytes of weights. One run then takes long enough to show how far it is.


@dataclass(frozen=True)
class _Call:
    hook: Hook | None
    draws: Draws


class Interpreter:
    """A runner for a model that `prepare` has been applied to. Narrow inputs are rounded."""

    def __init__(self, model: ir.Model, opened: Open = on_cpu) -> None:
        """With no hook to call, the graph runs as one session if it can, which is `opened` so."""
        self.model, self._opened = model, opened
        self._kernels: dict[ir.Node, Kernel] = {}
        self._is_large = weight_bytes(model) > _LARGE
        self._spent = {graph: _spent_after(graph) for graph in model.graphs()}

    def __call__(self, inputs: Arrays, hook: Hook | None = None) -> dict[str, np.ndarray]:
        graph = self.model.graph
        arguments = [_fed(value, inputs[str(value.name)]) for value in graph.inputs]
        names = [str(value.name) for value in graph.outputs]
        with contextlib.suppress(Exception):  # The walk then names the node at fault.
            if not hook and self._session:
                return as_arrays(names, self._session(arguments))
        with contextlib.ExitStack() as shown:
            if self._is_large:
                advance = shown.enter_context(progress.task("Running the nodes", len(graph)))
                hook = functools.partial(_counted, hook, advance)
            call = _Call(hook, Draws(inputs))
            results = self._run(graph, arguments, collections.ChainMap(), call)
        return as_arrays(names, results)

    @functools.cached_property
    def _session(self) -> OneSession | None:
        with contextlib.suppress(Exception):  # ONNX Runtime's errors share no base class.
            return None if self._is_large else OneSession(self.model, self._opened)
        return None

    def _run(
        self,
        graph: ir.Graph,
        arguments: Sequence[Any],
        outer: collections.ChainMap[ir.Value, Any],
        call: _Call,
    ) -> list[Any]:
        scope = outer.new_child(dict(zip(graph.inputs, arguments, strict=False)))
        for node in graph:
            results = self._step(node, [_read(value, scope) for value in node.inputs], scope, call)
            scope.update(zip(node.outputs, results, strict=True))
            del results
            for value in self._spent[graph].get(node, ()):
                scope.maps[0].pop(value, None)
        return [_read(value, scope) for value in graph.outputs]

    def _step(
        self,
        node: ir.Node,
        arguments: list[Any],
        scope: collections.ChainMap[ir.Value, Any],
        call: _Call,
    ) -> list[Any]:
        try:
            compute = self._kernels.get(node)
            if compute is None and control_flow.is_walked(node, self.model.opset_imports[""]):
                compute = control_flow.kernel(node, lambda g, a: self._run(g, a, scope, call))
            elif compute is None and is_random(node):
                compute = functools.partial(drawn, node, call.draws)
            elif compute is None:
                compute = self._kernels[node] = kernel(node, arguments, self.model.opset_imports)
            return call.hook(node, arguments, compute) if call.hook else compute(arguments)
        except (EnginesmithError, MemoryError):
            raise
        except Exception as error:  # ONNX Runtime's errors share no base class.
            raise InputError(f"Cannot run the {label(node)}: {error}") from error


def _fed(value: ir.Value, array: np.ndarray) -> np.ndarray:
    return cast(array, value.dtype.numpy()) if value.dtype and value.dtype in NARROW else array


def _counted(
    hook: Hook | None,
    advance: Callable[[], None],
    node: ir.Node,
    arguments: list[Any],
    compute: Kernel,
) -> list[Any]:
    advance()
    return hook(node, arguments, compute) if hook else compute(arguments)


def _read(value: ir.Value | None, scope: Scope) -> Any:
    if value is None:
        return None
    if value.is_initializer() and value.const_value is not None:
        return value.const_value.numpy()
    if value not in scope:
        raise InputError(f"The ONNX graph is malformed: nothing produces {value.name!r}.")
    return scope[value]


def _spent_after(graph: ir.Graph) -> dict[ir.Node, list[ir.Value]]:
    """For each node, the values that nothing after it reads."""
    last: dict[ir.Value | None, ir.Node] = {}
    for node in graph:
        last |= dict.fromkeys([*node.outputs, *node.inputs], node)
        for body in subgraphs(node):
            last |= {value: node for inner in body.all_nodes() for value in inner.inputs}
            last |= {value: node for g in (body, *body.subgraphs()) for value in g.outputs}
    spent = collections.defaultdict(list)
    for value, node in last.items():
        if value is not None and not value.is_graph_output():
            spent[node].append(value)
    return spent
