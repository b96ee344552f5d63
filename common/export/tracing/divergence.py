"""Finds the first module whose output a wrong graph does not have."""

import collections
import contextlib
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx_ir as ir
import torch
from torch import nn

from enginesmith.common.base.arrays import Arrays, Runner
from enginesmith.common.base.errors import EnginesmithError
from enginesmith.common.gates.budgets import EXPORT_BUDGET
from enginesmith.common.graph.modules import module_path
from enginesmith.common.runners.interpreter import Interpreter
from enginesmith.common.runners.kernels import Kernel
from enginesmith.common.runners.pytorch import as_array, named_tensors
from enginesmith.common.runners.torch_wrapper import unwrapped

_KEPT = 4096  # Values of each tensor, so that all of a large model's fit in memory
_Sketch = tuple[int, np.ndarray]  # A tensor's size, and some of its values


@dataclass(frozen=True)
class _Call:
    path: str
    kind: str
    inputs: list[_Sketch]
    outputs: list[_Sketch]

    def __str__(self) -> str:
        return f"{self.kind} ({self.path})" if self.path else self.kind


def first_difference(module: nn.Module, run: Runner, graph: Interpreter, inputs: Arrays) -> str:
    """A sentence, or nothing if it cannot be told. `run` calls `module`."""
    made: dict[int, list[tuple[ir.Node | None, np.ndarray]]] = collections.defaultdict(list)

    def keep(node: ir.Node, arguments: list[Any], compute: Kernel) -> list[Any]:
        results = compute(arguments)
        for size, values in (_sketch(a) for a in results if isinstance(a, np.ndarray)):
            made[size].append((node, values))
        return results

    def makers(sketch: _Sketch) -> list[ir.Node | None]:
        size, wanted = sketch
        slack = EXPORT_BUDGET * np.linalg.norm(wanted)
        return [node for node, found in made[size] if np.linalg.norm(found - wanted) <= slack]

    try:
        calls = _calls(unwrapped(module), run, inputs)
        graph(inputs, keep)
    except EnginesmithError:  # The gate's own reason says where it stops.
        return ""
    for size, values in map(_sketch, inputs.values()):
        made[size].append((None, values))
    # A fused layer has no output of its own. It is right if something right comes of it.
    right = {node for call in calls for s in call.outputs if s[1].any() for node in makers(s)}
    for node in reversed(graph.model.graph):
        right.update(node.predecessors() if node in right else ())
    suspects = {f"{module_path(node)}." for node in graph.model.graph if node not in right}
    for call in calls:
        has_suspect = not call.path or any(path.startswith(f"{call.path}.") for path in suspects)
        if has_suspect and not all(map(makers, call.outputs)):
            is_fed_rightly = all(map(makers, call.inputs))
            where = "its own code" if is_fed_rightly else "the code that makes its input"
            return f"The first module whose output differs is {call}. Look at {where}."
    return ""


def _calls(module: nn.Module, run: Runner, inputs: Arrays) -> list[_Call]:
    """In the order in which they return, so that a module comes after its parts."""
    paths = {part: path for path, part in module.named_modules()}
    calls: list[_Call] = []
    entered: list[list[_Sketch]] = []

    def sketches(value: Any) -> list[_Sketch]:
        return [_sketch(as_array(tensor)) for _, tensor in named_tensors(value)]

    def leave(part: nn.Module, _arguments: Any, result: Any) -> None:
        calls.append(_Call(paths[part], type(part).__name__, entered.pop(), sketches(result)))

    with contextlib.ExitStack() as hooks:
        for part in (part for part in paths if not isinstance(part, torch.jit.ScriptModule)):
            enter = part.register_forward_pre_hook(lambda _, given: entered.append(sketches(given)))
            hooks.enter_context(enter)
            hooks.enter_context(part.register_forward_hook(leave))
        run(inputs)
    return calls


def _sketch(array: np.ndarray) -> _Sketch:
    places = np.random.default_rng(0).integers(max(array.size, 1), size=_KEPT)
    values = array.reshape(-1)[places if array.size > _KEPT else ...]
    return array.size, np.nan_to_num(values.real.astype(np.float32)).astype(np.float64)
