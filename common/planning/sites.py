"""Sorts a graph's nodes into sites: groups that take a format together."""

import functools
from collections.abc import Mapping

import onnx_ir as ir

from enginesmith.common.precision.formats import BF16, FP16, FP32, Format
from enginesmith.common.precision.operators import READS_ONLY_SHAPE, floats
from enginesmith.common.precision.plan import Choice, Plan
from enginesmith.common.precision.propagation import Propagation
from enginesmith.common.precision.ranges import from_ranges
from enginesmith.common.quantisation.calibration import Calibration
from enginesmith.common.runners.survey import Survey

Site = tuple[ir.Node, ...]
Formats = Mapping[Site, Format]
OUTSIDE: Site = ()  # Stands for the caller, and for every node that has only an FP32 form


class Sites:
    """A site is an 8-bit layer, a group that the builder fuses, or any other node that rounds.

    A node that only moves values belongs to none, and follows its neighbours.
    """

    def __init__(
        self,
        propagation: Propagation,
        survey: Survey,
        pins: Mapping[ir.Node, Choice],
        calibration: Calibration | None = None,
    ) -> None:
        self.propagation, self.calibration, self._pins = propagation, calibration, pins
        self.target: Format = calibration.to if calibration else propagation.narrow
        self._kept, self.rescaled = from_ranges(propagation, survey, pins)
        wide = propagation.plan(self._kept, self.rescaled).chosen
        fitted = [tuple(layer.nodes) for layer in calibration.fitted] if calibration else []
        layers = {site: None for site in fitted if all(node.name not in wide for node in site)}
        self._of = {node: site for site in layers for node in site}
        rounding = (node for node in propagation.slots if node not in propagation.pass_throughs)
        for node in rounding:
            if node.name not in wide and node not in self._of:
                unit = propagation.unit_of(node)
                self._of |= dict.fromkeys(unit, unit)
        # Each site's formats, the narrowest first
        self.options: dict[Site, list[Format]] = {OUTSIDE: [FP32]}
        halves = _able_in_fp16(propagation, survey) if propagation.narrow == BF16 else set()
        for site in dict.fromkeys(self._of.values()):
            formats = [propagation.narrow, FP32]
            if halves.issuperset(site):
                formats.insert(1, FP16)
            if site in layers:
                formats.insert(0, self.target)
            coarsest = min(pins[n].format.step if n in pins else formats[0].step for n in site)
            self.options[site] = [each for each in formats if each.step <= coarsest]
        self.sources, self.sinks = functools.cache(self._sources), functools.cache(self._sinks)

    def of(self, node: ir.Node) -> Site:
        return self._of.get(node, OUTSIDE)

    def plan(self, formats: Formats, reasons: Mapping[Site, str]) -> Plan:
        """It lists each node that has not the usual format, and each that 8 bits might suit."""
        usual, eight = self.propagation.narrow, self.calibration
        chosen = {n: Choice(usual, why) for n, why in eight.refused.items()} if eight else {}
        for node, site in self._of.items():
            to, reason = formats[site], reasons[site]
            if eight and to == eight.to and node in eight.smoothed:
                reason += "; its input is smoothed"
            if to != usual or self.options[site][0] != usual:
                chosen[node] = Choice(to, reason)
        chosen |= {n: pin for n, pin in self._pins.items() if formats[self.of(n)] == pin.format}
        chosen |= {node: Choice(FP32, reason) for node, reason in self._kept.items()}
        return self.propagation.plan_of(chosen, self.rescaled, eight.to if eight else None)

    def _sources(self, value: ir.Value) -> list[Site]:
        """The sites that computed a tensor's values."""
        found, pending, seen = dict[Site, None](), [value], {value}
        while pending:
            node = (value := pending.pop()).producer()
            if node and node in self.propagation.pass_throughs:
                fresh = [v for v in self.propagation.narrow_inputs(node) if v not in seen]
                seen.update(fresh)
                pending += fresh
            elif not value.is_initializer():
                found[self.of(node) if node else OUTSIDE] = None
        return list(found)

    def _sinks(self, reader: ir.Node) -> list[Site]:
        """The sites that compute with what a node reads."""
        found, pending, seen = dict[Site, None](), [reader], {reader}
        while pending:
            if (node := pending.pop()) in self.propagation.pass_throughs:
                fresh = [other for other in node.successors() if other not in seen]
                seen.update(fresh)
                pending += fresh
                if any(value.is_graph_output() for value in floats(node.outputs)):
                    found[OUTSIDE] = None
            elif node.op_type not in READS_ONLY_SHAPE:
                found[self.of(node)] = None
        return list(found)


def _able_in_fp16(propagation: Propagation, survey: Survey) -> set[ir.Node]:
    """FP16 has more digits than BF16, for the nodes whose values it holds."""
    half = Propagation(propagation.model, FP16)
    kept, rescaled = from_ranges(half, survey, {})
    wide = half.plan({**kept, **dict.fromkeys(rescaled, "")}, {}).chosen
    return {node for node in half.slots if node.name not in wide}
