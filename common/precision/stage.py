"""The FP16 stage: plan, convert, write, and gate."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path

import onnx_ir as ir

from enginesmith.common import progress
from enginesmith.common.arrays import Sample
from enginesmith.common.delivery import Delivery
from enginesmith.common.errors import InputError
from enginesmith.common.gate import SKIPPED, Gate, record
from enginesmith.common.graph.files import save_model
from enginesmith.common.graph.prepare import prepare
from enginesmith.common.memory import release_memory
from enginesmith.common.metrics import Metric
from enginesmith.common.pictures import Illustrator
from enginesmith.common.precision.blocklist import convert_by_blocklist
from enginesmith.common.precision.convert import Converter
from enginesmith.common.precision.layout import Layout
from enginesmith.common.precision.options import MIN_FP16_SHARE, Fp16Options
from enginesmith.common.precision.plan import Plan, plan_as_json, plan_text, read_plan
from enginesmith.common.precision.planner import Planned, pinned, plans
from enginesmith.common.precision.survey import fill_in_types
from enginesmith.common.precision.verdict import COMPARES, NAME, judge_fp16
from enginesmith.common.runners.interpreter import Interpreter

PLAN_ENDING = ".plan.json"
_ADVICE = "Use more or better samples, a larger budget or limit, or FP32."


def make_fp16(
    model: ir.Model,
    target: Path,
    samples: Sequence[Sample],
    metrics: Sequence[Metric],
    options: Fp16Options,
    delivery: Delivery,
    skip_check: bool = False,
    draw: Illustrator | None = None,
) -> None:
    """Writes `target` and its plan from the FP32 `model`, which it prepares in place."""
    fill_in_types(prepare(model), samples[0].inputs)
    layout = Layout(model)
    if not layout.nodes:
        raise InputError("The graph has no float32 node to convert. Is it FP16 already?")
    pins = pinned(model, options.keep_fp32)
    min_share = MIN_FP16_SHARE if options.min_share is None else options.min_share
    searches = options.strategy == "measured" and not options.plan
    if searches:
        candidates = plans(layout, samples, metrics, pins, min_share)
    else:
        given = _with_pins(read_plan(options.plan, model), pins, layout) if options.plan else None
        cases = record(Interpreter(model), samples, "Running the FP32 graph")
        candidates = iter([Planned(given, cases, ())])

    for planned in candidates:
        plan = planned.plan
        release_memory()
        with progress.task("Writing the FP16 graph"):
            save_model(
                Converter(model)(plan) if plan else convert_by_blocklist(model, pins), target
            )
        release_memory()
        stored = plan_as_json(plan, model) if plan else None
        if stored:
            delivery.path(PLAN_ENDING).write_text(plan_text(stored), encoding="utf-8")
        if skip_check:
            delivery.require(Gate(NAME, COMPARES, "not run", reason=SKIPPED))
            return
        found = judge_fp16(
            model, target, planned.cases, metrics, min_share, explain=planned.is_last
        )
        if found.gate.status == "passed" or planned.is_last:
            break
        progress.note(f"Ranges alone are not enough: {found.gate.reason}. Searching.")
    found.enter(delivery.report, draw)
    if found.precision:
        strategy = "saved plan" if options.plan else options.strategy
        delivery.report.precision = dataclasses.replace(
            found.precision, strategy=strategy, held_out=tuple(planned.held_out), plan=stored
        )
    best = f"That is the best that was found with {min_share:.0%} of multiply-adds in FP16. "
    delivery.require(found.gate, best + _ADVICE if searches else "Let the planner search instead.")


def _with_pins(plan: Plan, pins: dict[ir.Node, str], layout: Layout) -> Plan:
    if not pins:
        return plan
    named = {node.name: node for node in layout.model.graph.all_nodes()}
    kept = pins | {named[name]: reason for name, reason in plan.fp32.items()}
    return layout.plan(kept, {named[name]: rescale for name, rescale in plan.rescaled.items()})
