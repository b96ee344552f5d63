"""Finds the Q and DQ nodes at which a failed graph loses most: by clipping, or by coarse steps."""

import contextlib
import functools
from collections.abc import Collection, Iterator
from typing import Any

import ml_dtypes
import numpy as np
import onnx_ir as ir

from enginesmith.common.base.arrays import Arrays
from enginesmith.common.base.errors import InputError
from enginesmith.common.gates.metrics import Comparison, relative_l2, worst_output
from enginesmith.common.graph.constants import constant
from enginesmith.common.graph.modules import label
from enginesmith.common.graph.products import is_product
from enginesmith.common.precision.ranges import number
from enginesmith.common.runners.choose import runner_for
from enginesmith.common.runners.kernels import Kernel

_LEFT_WITHOUT = 0.7  # With this much of the error left once no tensor is quantised, none is blamed.
_COARSE, _OTHER = 0.05, 0.6  # A weight's relative error: past good steps', and past any steps'


def diagnose_quantised(reference: ir.Model, candidate: ir.Model, inputs: Arrays) -> str | None:
    """A sentence, or none if quantisation is not the cause. Both models are prepared."""
    with contextlib.suppress(InputError, KeyError, IndexError, ValueError):  # It may not even run.
        trial, expected = _Trial(candidate, inputs), runner_for(reference)(inputs)
        whole, without = trial.run(trial.pairs), trial.run(())
        error, left = (worst_output(Comparison(inputs, expected, o)) for o in (whole, without))
        if left > _LEFT_WITHOUT * error or not trial.pairs:
            return _stored_weights(trial.weights, reference)

        def effect(some: Collection[ir.Node]) -> float:
            return worst_output(Comparison(inputs, without, trial.run(some)))

        left_in = trial.pairs
        while len(left_in) > 1:
            left_in = max(left_in[: len(left_in) // 2], left_in[len(left_in) // 2 :], key=effect)
        alone, node = effect(left_in), left_in[0]
        reader = next((reader for reader in node.successors() if is_product(reader)), None)
        where = f"an input of the {label(reader)}" if reader else f"the {label(node)}"
        return f"It loses most at {where}, by {trial.losses[node]}. That alone costs {alone:.2g}."
    return None


class _Trial:
    """Runs a graph with only some of its pairs of Q and DQ in effect."""

    def __init__(self, model: ir.Model, inputs: Arrays) -> None:
        self._run = functools.partial(runner_for(model), inputs)
        nodes = [node for node in model.graph if node.op_type == "DequantizeLinear"]
        self._sources = {node: source for node in nodes if (source := _quantiser(node))}
        self._last = {source: node for node, source in self._sources.items()}
        self.pairs = list(self._sources)
        self.losses: dict[ir.Node, str] = {}
        self.weights: dict[ir.Node, np.ndarray] = {}  # By product, of those stored in few bits

    def run(self, pairs: Collection[ir.Node]) -> Arrays:
        given: dict[ir.Node, np.ndarray] = {}

        def around(node: ir.Node, arguments: list[Any], compute: Kernel) -> list[Any]:
            results = compute(arguments)
            if node.op_type == "QuantizeLinear":
                given[node] = arguments[0]
            elif node in self._sources:
                source = self._sources[node]
                is_last = node is self._last[source]
                exact = _as_meant(given.pop(source) if is_last else given[source], results[0])
                if node not in pairs:
                    return [exact.astype(results[0].dtype)]
                if len(pairs) == 1:
                    self.losses[node] = _loss(exact, arguments[0], results[0])
            elif not pairs and is_product(node) and _is_stored(node.inputs[1]):
                self.weights[node] = arguments[1]
            return results

        return self._run(around)


def _quantiser(node: ir.Node) -> ir.Node | None:
    source = node.inputs[0] and node.inputs[0].producer()
    return source if source and source.op_type == "QuantizeLinear" else None


def _is_stored(value: ir.Value | None) -> bool:
    node = value and value.producer()
    return bool(node and node.op_type == "DequantizeLinear" and not _quantiser(node))


def _as_meant(given: np.ndarray, result: np.ndarray) -> np.ndarray:
    """Some tools drop a Relu, and let a range that begins at 0 do its work."""
    return np.maximum(given, 0) if result.min(initial=0) == 0 else given


def _loss(exact: np.ndarray, codes: np.ndarray, result: np.ndarray) -> str:
    exact, result = exact.astype(np.float32), result.astype(np.float32)
    steps, errors = codes.astype(np.float32), np.square(exact - result)
    ends = np.iinfo(codes.dtype) if codes.dtype.kind in "iu" else ml_dtypes.finfo(codes.dtype)
    clipped = ((steps <= float(ends.min)) | (steps >= float(ends.max))) & (result != 0)
    peak, off = number(float(np.abs(exact).max())), relative_l2(exact, result)
    if errors[clipped].sum() > errors.sum() / 2:
        end = number(float(np.abs(result[clipped]).max()))
        return f"clipping: the tensor reaches {peak}, and its scale ends at {end}"
    usual = number(float(np.median(np.abs(exact[exact != 0]))) if exact.any() else 0)
    return f"coarse steps: the tensor moves by {off:.2g}; it is usually {usual}, up to {peak}"


def _stored_weights(weights: dict[ir.Node, np.ndarray], reference: ir.Model) -> str | None:
    errors = dict(_weight_errors(weights, reference))
    if not errors or errors[node := max(errors, key=errors.__getitem__)] < _COARSE:
        return None
    if errors[node] > _OTHER:
        return (
            f"It has other weights than the reference, or far too few steps, in the {label(node)}."
        )
    return (
        f"It loses most at the {label(node)}, by coarse steps: its stored weight is off by "
        f"{errors[node]:.2g}. A scale for each output channel may help."
    )


def _weight_errors(
    weights: dict[ir.Node, np.ndarray], reference: ir.Model
) -> Iterator[tuple[ir.Node, float]]:
    """Of the worst tenth of the channels, after any factors that smoothing may have put in."""
    twins = {node.name: node for node in reference.graph if is_product(node)}
    for node, found in weights.items():
        wanted = constant(twins[node.name].inputs[1]) if node.name in twins else None
        if wanted is not None and wanted.shape == found.shape and wanted.ndim > 1:
            ours, theirs = (a.reshape(*a.shape[:2], -1).astype(np.float64) for a in (wanted, found))
            for axes in ((0, 2), (1, 2)) * 3:
                along = (ours * theirs).sum(axes, keepdims=True)
                size = np.maximum(np.square(theirs).sum(axes, keepdims=True), 1e-300)
                theirs = theirs * np.maximum(along / size, 0)
            rest = (0, 2) if node.op_type == "MatMul" else (1, 2)
            energy = np.maximum(np.square(ours).sum(rest), 1e-300)
            yield node, float(np.quantile(np.square(ours - theirs).sum(rest) / energy, 0.9) ** 0.5)
