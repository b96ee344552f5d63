"""Finds the least that must stay FP32: ranges first, then a search on the output's error."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import onnx_ir as ir

from enginesmith.common.arrays import Runner, Sample
from enginesmith.common.errors import InputError
from enginesmith.common.gate import Case, record
from enginesmith.common.graph.modules import matches
from enginesmith.common.metrics import Metric
from enginesmith.common.precision.convert import Converter
from enginesmith.common.precision.layout import Layout
from enginesmith.common.precision.plan import Plan
from enginesmith.common.precision.search import Search, attempt
from enginesmith.common.precision.sensitivity import Suspect
from enginesmith.common.precision.survey import Survey
from enginesmith.common.runners.interpreter import Interpreter

_HELD_OUT = 4  # One sample in this many, and at least one of two, is kept out of the search.


@dataclass(frozen=True)
class Planned:
    """A plan, and what was learnt on the way to it."""

    plan: Plan | None  # None stands for the blocklist.
    cases: list[Case]  # Every sample, with the FP32 graph's outputs
    held_out: Sequence[str]  # The samples that had no say in the plan
    is_last: bool = True


def pinned(model: ir.Model, patterns: Sequence[str]) -> dict[ir.Node, str]:
    """The nodes that `--keep-fp32` names. A pattern that names none is a mistake."""
    pins: dict[ir.Node, str] = {}
    for pattern in patterns:
        nodes = [node for node in model.graph.all_nodes() if matches(node, pattern)]
        if not nodes:
            raise InputError(
                f"The pattern {pattern!r} matches no node name, operator or module of the graph. "
                "Patterns are globs, such as 'encoder.layer.3', '*norm*' or 'Softmax'."
            )
        pins |= dict.fromkeys(nodes, f"pinned by the pattern {pattern!r}")
    return pins


def plans(
    layout: Layout,
    samples: Sequence[Sample],
    metrics: Sequence[Metric],
    pins: Mapping[ir.Node, str],
    min_share: float,
) -> Iterator[Planned]:
    """Plans for the gate to try, until one passes or one is the last.

    For a costly graph the first is untried, since a trial would be the gate's own work again.
    """
    count = len(samples) - (max(len(samples) // _HELD_OUT, 1) if len(samples) > 1 else 0)
    survey = Survey(layout.model)
    searched = record(survey, samples[:count], "Measuring ranges")
    held = record(survey.interpreter, samples[count:], "Running the held-out samples")
    cases = searched + held
    convert = Converter(layout.model)
    search = Search(convert, layout, survey, searched, metrics, pins)
    if search.is_costly:
        yield Planned(search.first_plan(), cases, [c.sample.name for c in held], is_last=False)
    suspects: list[Suspect] = []
    while True:
        plan, met = search.run(min_share, suspects)
        missed = _first_miss(Interpreter(convert(plan)), held if met else [], metrics)
        if missed is None:
            break
        # The plan was fitted too closely. This sample joins the search, and is no longer a test.
        held.remove(missed)
        searched.insert(0, missed)
        survey(missed.sample.inputs)
        search = Search(convert, layout, survey, searched, metrics, pins)
    del search, convert  # With them go the rounded weights.
    yield Planned(plan, cases, [case.sample.name for case in held])


def _first_miss(run: Runner, cases: Sequence[Case], metrics: Sequence[Metric]) -> Case | None:
    return next((case for case in cases if attempt(run, case, metrics) > 1), None)
