"""Each site's error in each of its formats, as its part of the output's squared relative error."""

import collections
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import onnx_ir as ir

from enginesmith.common.gates.gate import Case
from enginesmith.common.graph.products import is_product
from enginesmith.common.planning.backward import Gradients, backward
from enginesmith.common.planning.gradients import Step, effect
from enginesmith.common.planning.sites import Site, Sites
from enginesmith.common.planning.solver import Term
from enginesmith.common.precision.formats import FORMATS, FP32, Format, Scaled
from enginesmith.common.runners.interpreter import Interpreter

# A gradient misses some effects, such as a flipped comparison. So every site that has no
# multiply-add is given this much of a plain rounding at the output, and is widened in the end.
_UNSEEN = 1e-3
_RUINOUS = 1e6  # Stands for an overflow, so that sums stay finite

# A node, the input that it rounds or else None for its weights and results, and the format
_Rounding = tuple[ir.Node, int | None, Format]


class Scores:
    def __init__(self, folder: Path | None = None) -> None:
        """A pass keeps its tensors in `folder`."""
        self._folder = folder
        self._sums: dict[_Rounding, float] = collections.defaultdict(float)
        self.passes = 0

    def measure(self, run: Interpreter, sites: Sites, case: Case, weight: float = 1) -> None:
        """Adds one pass back through the FP32 graph."""
        self.passes += 1
        with np.errstate(all="ignore"):
            for step, after, before in backward(run, case, self.passes, self._folder):
                for rounding, found in _effects(sites, step, after, before):
                    self._sums[rounding] += weight * min(found, _RUINOUS)
                del step, after, before  # The next step's tensors may be as large.

    def alone(self, sites: Sites) -> dict[Site, float]:
        """Each site's, in its narrowest format."""
        found = dict.fromkeys(sites.options, 0.0)
        for (node, _, to), score in self._sums.items():
            if to == sites.options[site := sites.of(node)][0]:
                found[site] += score / self.passes
        return found

    def terms(self, sites: Sites) -> list[Term]:
        """Their sum, under any formats, predicts the mean squared error on the measured cases."""
        terms = []
        for (node, index, to), found in self._sums.items():
            site, weight = sites.of(node), found / self.passes
            if index is None:
                terms.append(Term(weight, [[(site, [to])]]))
            elif value := node.inputs[index]:  # A tensor that has the format is not rounded again.
                alike = [to, sites.target] if isinstance(sites.target, Scaled) else [to]
                others = [each for each in FORMATS.values() if each not in alike]
                when = [[(site, alike), (source, others)] for source in sites.sources(value)]
                terms.append(Term(weight, when))
        for site, formats in sites.options.items():
            share = _UNSEEN**2 if site and is_product(site[0]) else _UNSEEN
            terms += (Term(share * _plain(to), [[(site, [to])]]) for to in formats[:-1])
        return terms


def _plain(to: Format) -> float:
    """The mean squared relative error of one rounding."""
    return (to.step / to.largest if to.dtype.is_integer() else to.step) ** 2 / 24


def _effects(
    sites: Sites, step: Step, after: Gradients, before: Gradients
) -> Iterator[tuple[_Rounding, float]]:
    node, calibration = step.node, sites.calibration
    if calibration and (added := calibration.residual(node, step.arguments)) and after:
        convolution, error = added
        yield (
            (convolution, None, calibration.to),
            effect(after[0], np.broadcast_to(error, after[0].shape)),
        )
    for to in sites.options[site := sites.of(node)]:
        if calibration and to == calibration.to and after:
            found = calibration.result(node, step.arguments, step.compute)
            yield (node, None, to), effect(after[0], found - step.results[0])
        elif to != FP32 and not isinstance(to, Scaled):
            inputs, outputs = sites.propagation.slots[node]
            rescale = sites.rescaled.get(node)
            shifts = collections.defaultdict(int, enumerate(rescale.all_shifts if rescale else ()))
            given = list(step.arguments)
            for index, value in ((i, node.inputs[i]) for i in inputs):
                # To round a table's rows after they are read is the same, and far less work.
                if value and value.is_initializer() and not node.op_type.startswith("Gather"):
                    given[index] = to.as_stored(given[index], shifts[index])
                elif value and index in before and sites.sources(value) != [site]:
                    moved = _of_rounding(before[index], given[index], to, shifts[index])
                    yield (node, index, to), moved
            has_weights = any(a is not b for a, b in zip(given, step.arguments, strict=True))
            results = step.compute(given) if has_weights and after else step.results
            for index in (i for i in outputs if i in after and results[i].shape == after[i].shape):
                moved = _of_rounding(
                    after[index], results[index], to, shifts[2], step.results[index]
                )
                yield (node, None, to), moved


def _of_rounding(
    gradient: np.ndarray, array: np.ndarray, to: Format, shift: int, exact: np.ndarray | None = None
) -> float:
    """Against `exact`, if `array` has errors already. In place, as a tensor may take a gigabyte."""
    error = to.as_stored(array, shift)
    error -= array if exact is None else exact
    return effect(gradient, error)
