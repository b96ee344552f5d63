"""What differs between two releases' reports, and which of that is for the worse."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from enginesmith.common.evaluation.accuracy import loss
from enginesmith.common.gates.gate import Figure, Gate
from enginesmith.common.graph.contract import Contract
from enginesmith.common.report.kernels import KernelCount, megabytes
from enginesmith.common.report.report import Report

# An error that moves by less than this share of its limit differs as two machines' do.
_NOISE = 0.01
_OF_ACCURACY = 0.05  # Of the tolerance. An error may grow by a tenth, and mAP may not fall so.
_NODES_NAMED = 4
_SHARE = re.compile("(fp32|not_int8|not_fp8|not_bf16)_share")  # The plan's own line tells of it.


@dataclass(frozen=True)
class Change:
    topic: str
    text: str
    is_regression: bool = False


def changes(
    old: Report,
    new: Report,
    contracts: Mapping[str, tuple[Contract | None, Contract | None]],
    tolerance: float,
) -> Iterator[Change]:
    """An error or a size that grows by more than the share `tolerance` is a regression.

    `contracts` are those of each graph that both reports have.
    """
    yield from _weights(old, new)
    if old.samples != new.samples:
        yield Change("samples", "they differ, so the errors may for that reason")
    if list(old.graphs) != list(new.graphs):
        names = (", ".join(report.graphs) or "one" for report in (old, new))
        yield Change("contract", f"graphs: {' -> '.join(names)}", True)
    for name, both in contracts.items():
        yield from _of_graph(name, _contract(*both))
    yield from _gates(old, new, tolerance)
    yield from _accuracy(old, new, tolerance)
    for name in contracts:
        for compare in (_plan, _memory, _kernels):
            yield from _of_graph(name, compare(old.parts[name], new.parts[name], tolerance))


def _weights(old: Report, new: Report) -> Iterator[Change]:
    """A module's weights have no name to differ in, so the files' digests are compared."""
    if old.weights != new.weights:
        yield Change("weights", f"{old.weights} -> {new.weights}")
    elif not (old.files and new.files):
        yield Change("weights", "not compared: a report lists no files")
    else:
        before = {file.sha256 for file in old.files.values()}
        roles = {name: f.role for name, f in new.files.items() if f.sha256 not in before}
        # An engine differs from build to build, and the plan and the samples have their own lines.
        if graphs := [name for name in roles if roles[name] in ("fp32", "narrow", "weights")]:
            yield Change("weights", f"other weights or nodes in {', '.join(graphs)}")
        if rest := [name for name in roles if roles[name] == "side"]:
            yield Change("files", f"other content in {', '.join(rest)}")


def _of_graph(name: str, found: Iterator[Change]) -> Iterator[Change]:
    return (replace(c, text=f"{name}: {c.text}") if name else c for c in found)


def _contract(old: Contract | None, new: Contract | None) -> Iterator[Change]:
    if old is None or new is None:
        yield Change("contract", "not compared: a report has none, and no graph lies beside it")
        return
    for kind, before, after in (
        ("input", old.inputs, new.inputs),
        ("output", old.outputs, new.outputs),
    ):
        for name in {**before, **after}:
            if (was := before.get(name)) != (now := after.get(name)):
                if kind == "input":  # Callers need it to take all that it took,
                    holds = bool(was and now and was.dtype == now.dtype and was.is_within(now))
                else:  # and to give nothing that it did not give.
                    holds = not was or bool(now and was.dtype == now.dtype and now.is_within(was))
                text = f"{kind} {name}: {was or 'none'} -> {now or 'none'}"
                yield Change("contract", text, not holds)
    for axis in {**old.axes, **new.axes}:
        if (first := old.axes.get(axis)) != (second := new.axes.get(axis)):
            narrower = bool(first and second and (second[0] > first[0] or second[2] < first[2]))
            spans = (":".join(map(str, span)) if span else "no range" for span in (first, second))
            yield Change("contract", f"axis {axis}: {' -> '.join(spans)}", narrower)
        if (step := old.steps.get(axis, 1)) != (next_step := new.steps.get(axis, 1)):
            is_coarser = step % next_step > 0
            yield Change("contract", f"axis {axis}: step {step} -> {next_step}", is_coarser)
    for name, pixels in old.pixels.items():
        if (format_now := new.pixels.get(name, "no camera's")) != pixels:
            yield Change("contract", f"pixels of {name}: {pixels} -> {format_now}", True)
    for name in {**old.values, **new.values}:
        ends = [c.values.get(name, (-math.inf, math.inf)) for c in (old, new)]
        if ends[0] != ends[1]:
            text = " -> ".join(f"{low:.4g} to {high:.4g}" for low, high in ends)
            narrower = ends[1][0] > ends[0][0] or ends[1][1] < ends[0][1]
            yield Change("contract", f"values of {name}: {text}", narrower)


def _gates(old: Report, new: Report, tolerance: float) -> Iterator[Change]:
    before, after = ({gate.name: gate for gate in report.gates} for report in (old, new))
    for name in {**before, **after}:
        was, now = (gates.get(name) or Gate(name, "", "not run") for gates in (before, after))
        if was.status != now.status or now.status == "failed":
            is_worse = now.status == "failed" or was.status == "passed"
            yield Change("gates", f"{name}: {was.status} -> {now.status}", is_worse)
        figures = {figure.metric: figure for figure in now.figures}
        for figure in was.figures if figures else ():
            if figure.is_judged and not _SHARE.fullmatch(figure.metric):
                yield from _figure(name, figure, figures.get(figure.metric), tolerance)


def _figure(gate: str, was: Figure, now: Figure | None, tolerance: float) -> Iterator[Change]:
    subject = f"{gate}: {was.metric}"
    if now is None:
        yield Change("errors", f"{subject} is no longer measured", True)
        return
    if now.limit != was.limit:
        text = f"{subject}'s limit {was.limit:g} -> {now.limit:g}"
        yield Change("errors", text, now.limit > was.limit)
    if len(set(values := (f"{was.value:.4g}", f"{now.value:.4g}"))) > 1:
        most = max(was.value * (1 + tolerance), was.value + _NOISE * was.limit)
        text = f"{subject} {' -> '.join(values)} {now.unit}".rstrip() + f" (limit {now.limit:g})"
        yield Change("errors", text, now.value > most or math.isnan(now.value))


def _accuracy(old: Report, new: Report, tolerance: float) -> Iterator[Change]:
    before, after = (
        {(row["role"], row["measure"]): row for row in report.tables.get("accuracy", ())}
        for report in (old, new)
    )
    for key, was in before.items():
        subject, now = f"{was['measure']} of the {was['role']} file", after.get(key)
        if now is None:  # An engine is measured only where there is a GPU.
            yield Change("accuracy", f"{subject} is no longer measured", was["role"] != "engine")
        elif now["data"] != was["data"]:
            yield Change("accuracy", f"{subject} is not compared: the images differ")
        elif now["value"] != was["value"]:
            lost = loss(was["measure"], was["value"], now["value"])
            text = f"{subject} {was['value']:.4f} -> {now['value']:.4f}"
            yield Change("accuracy", text, lost > _OF_ACCURACY * tolerance * was["value"])


def _plan(old: Report, new: Report, tolerance: float) -> Iterator[Change]:
    if not old.precision or not new.precision:
        return
    was, now = old.precision, new.precision
    if str(was) != str(now):
        is_worse = now.format == was.format and now.share < was.share * (1 - tolerance)
        shown = f"{now.share:.1%}" if now.format == was.format else now
        yield Change("plan", f"{was} -> {shown}", is_worse)
    if was.casts != now.casts:
        yield Change("plan", f"Casts {was.casts} -> {now.casts}")
    states = {name: name.upper() for name in ("fp32", "int8", "fp8")} | {"rescaled": "rescaled"}
    for key, state in states.items() if was.plan and now.plan else ():
        before, after = (
            [entry["node"] for entry in (p.plan or {}).get(key, ())] for p in (was, now)
        )
        for how, nodes, others in (("now", after, {*before}), ("no longer", before, {*after})):
            if moved := [node for node in nodes if node not in others]:
                yield Change("plan", f"{how} {state}: {_some(moved)}")


def _memory(old: Report, new: Report, tolerance: float) -> Iterator[Change]:
    before, after = _sizes(old), _sizes(new)
    for name, was in before.items():
        if was is not None and (now := after.get(name)) is not None and now != was:
            text = f"{name} {megabytes(was)} -> {megabytes(now)}"
            yield Change("memory", text, now > was * (1 + tolerance))


def _kernels(old: Report, new: Report, tolerance: float) -> Iterator[Change]:
    if not old.engine or not new.engine or old.engine.kernels == new.engine.kernels:
        return
    was, now = old.engine.kernels, new.engine.kernels
    if not was or not now:
        yield Change("kernels", f"{was or 'not counted'} -> {now or 'not counted'}")
        return
    # One TensorRT's count says nothing against another's.
    is_alike = (old.engine.product, old.engine.version) == (new.engine.product, new.engine.version)
    pairs = (was.kernels, now.kernels), (was.written_bytes, now.written_bytes)
    if any(before != after for before, after in pairs):
        has_grown = any(b and a and a > b * (1 + tolerance) for b, a in pairs)
        yield Change("kernels", f"{was} -> {now}", is_alike and has_grown)
        yield from _modules(was, now)
    if lost := [name for name in now.unfused_attentions if name in was.fused_attentions]:
        yield Change("kernels", f"attention no longer fused: {_some(lost)}", is_alike)
    moved = (n for n in now.formats if was.formats.get(n, now.formats[n]) != now.formats[n])
    if layers := [f"{name} {was.formats[name]} -> {now.formats[name]}" for name in moved]:
        yield Change("kernels", f"formats: {_some(layers)}")


def _modules(was: KernelCount, now: KernelCount) -> Iterator[Change]:
    before = {part.module: KernelCount(part.kernels, part.written_bytes) for part in was.modules}
    for part in now.modules:
        after = KernelCount(part.kernels, part.written_bytes)
        if before.get(part.module, after) != after:
            yield Change("kernels", f"in {part.module}: {before[part.module]} -> {after}")


def _some(names: Sequence[str]) -> str:
    left = len(names) - _NODES_NAMED
    return ", ".join(names[:_NODES_NAMED]) + (f" and {left} more" if left > 0 else "")


def _sizes(report: Report) -> dict[str, int | None]:
    files = report.files
    graphs = [
        sum(files[part].bytes for part in (name, f"{name}.data") if part in files)
        for name in (*report.named("fp32"), *report.named("narrow"))
    ]
    sizes: dict[str, int | None] = {"smallest graph": min(graphs, default=None)}
    if engine := report.engine:
        sizes["engine weights"] = engine.weight_bytes
        sizes["engine activations"] = engine.activation_bytes
    for row in report.tables.get("memory", [])[-1:]:
        sizes["chip weights"] = row.get("weight_bytes")
        sizes["chip run time"] = row.get("run_time_bytes")
    return sizes
