"""A float model to the IMX500: check, quantise, gate, and only then the slow converter."""

import dataclasses
import shutil
from collections.abc import Sequence
from functools import partial
from pathlib import Path

import torch
from torch import fx

from enginesmith.common.base import progress
from enginesmith.common.base.arrays import Sample
from enginesmith.common.base.errors import InputError, StageError
from enginesmith.common.delivery.delivery import Delivery, delivering
from enginesmith.common.gates.evidence import Evidence
from enginesmith.common.gates.gate import Case, Figure, Gate, record, verdict
from enginesmith.common.gates.metrics import Metric, with_known_limits
from enginesmith.common.gates.trials import require_evidence
from enginesmith.common.graph.contract import Contract
from enginesmith.common.graph.files import load_model
from enginesmith.common.inputs.text_file import one_to_a_line
from enginesmith.common.report.report import Report
from enginesmith.models.imx import calibration, camera, converter, tracing
from enginesmith.models.imx.agreement import agreement
from enginesmith.models.imx.card import INPUT, as_input
from enginesmith.models.imx.layers import require_supported
from enginesmith.models.imx.memory import CHIP_BYTES, Memory, estimate
from enginesmith.models.imx.metrics import metrics_for
from enginesmith.models.imx.options import ImxOptions
from enginesmith.models.imx.results import compared
from enginesmith.models.imx.sources.find import load_subject
from enginesmith.models.imx.sources.subject import Subject

_NOT_TRIED = ("probes, since every quantised value is bounded", "the chip itself")
_FIT = ("chip", "the converter's memory report against the chip")
_ADVICE = "Calibrate on more images like the camera's, try --gptq, or choose a limit with --limit."


@dataclasses.dataclass(frozen=True, eq=False)
class _Job:
    subject: Subject
    traced: fx.GraphModule
    images: calibration.Images
    metrics: Sequence[Metric]
    options: ImxOptions


def export_imx(
    options: ImxOptions, files: Sequence[Path], sony: converter.Converter | None
) -> Report:
    """With no `files` a recipe's own samples calibrate. With no converter it stops at ONNX."""
    job, memory = _prepared(options, files)
    name = job.subject.name
    notes = [*job.subject.notes, *[converter.LICENCE] * bool(sony)]
    report = Report("export", name, job.subject.origin, notes, list(job.images.held_out_names))
    report.details.command = options.command
    stem, failure = options.output / f"{name}_imx_model" / f"{name}_imx", None
    report.kind = "imx"
    with delivering(stem, [".onnx"], report) as delivery:
        delivery.declare(".onnx", "narrow")
        for file, lines in camera.label_files(job.subject.card).items():
            (delivery.folder / file).write_bytes(one_to_a_line(lines))
        cases = _quantised(job, memory, delivery)
        try:
            fit = _converted(job, memory, cases, delivery, sony) if sony else None
        except _ConverterError as error:
            fit, failure = None, error
        if not fit:
            reason = "the converter failed" if failure else "--until onnx was given"
            fit = Gate(*_FIT, "not run", reason=reason)
        delivery.require(fit, "Use a smaller model, or a smaller --imgsz.")
        report.notes += camera.instructions(job.subject.card) * (fit.status == "passed")
        if failure and stem.with_name(converter.PACKAGE).exists():
            raise StageError(f"{failure}\n{_set_aside(delivery, stem)}")
    if failure:
        raise StageError(
            f"{failure}\nThe quantised model passed its gate, and is kept in {stem.parent}."
        )
    return report


class _ConverterError(Exception):
    """What was verified before it is still worth having."""


def _prepared(options: ImxOptions, files: Sequence[Path]) -> tuple[_Job, Memory]:
    """Everything that can refuse the model, quickest first."""
    subject = load_subject(options)
    metrics = with_known_limits(metrics_for(subject.card), options.limits)
    fit, own = subject.card.preprocessing, subject.samples
    if own is None and not files:
        raise InputError("Give calibration photos: --images FOLDER, or --data DATASET.yaml.")
    shape = (3, fit.height, fit.width)
    with progress.task("Tracing the model"):
        traced = tracing.trace(subject.module, shape)
        memory = estimate(traced, tracing.coordinate_nodes(traced))
        memory.require_fit(subject.name)
        require_supported(traced, shape)
    if own is None or files:
        images = calibration.from_photos(files, subject.card)
    else:
        images = calibration.from_samples(own)
    return _Job(subject, traced, images, metrics, options), memory


def _quantised(
    job: _Job, memory: Memory, delivery: Delivery, cases: Sequence[Case] = ()
) -> Sequence[Case]:
    """Writes and gates the ONNX file. Returns the float model's results, for another attempt."""
    from enginesmith.models.imx.packaging import bits_per_layer, float_runner, write_onnx
    from enginesmith.models.imx.quantising import quantise

    card, images, report = job.subject.card, job.images, delivery.report
    reference = float_runner(job.subject.module, card)
    name = f"{len(images.held_out)} views of {len(images.held_out_names)} held-out images"
    cases = cases or record(
        reference, [Sample(name, {INPUT: images.held_out})], "Running the float model"
    )
    if card.task == "other":  # The other tasks' metrics see for themselves that nothing is there.
        require_evidence(cases)
    quantised = quantise(job.traced, images, memory, job.options.gptq_steps)
    with progress.task("Writing the quantised ONNX file"):
        write_onnx(
            quantised,
            card,
            torch.from_numpy(as_input(images.calibration[:1])),
            delivery.path(".onnx"),
        )
    layers = bits_per_layer(quantised)
    weights = sum(row["bytes"] or 0 for row in layers) + memory.beside_kernels
    report.tables = {
        "memory": [_memory_row("estimate", weights, memory.run_time)],
        "layers": layers,
    }
    report.gates.clear()
    found = agreement(delivery.path(".onnx"), cases, job.metrics)
    report.contract = Contract.of(load_model(delivery.path(".onnx"))).stored()
    evidence = Evidence(len(images.held_out_names), len(images.held_out), not_tried=_NOT_TRIED)
    report.details.illustrate(found, partial(compared, card=card))
    advice = _ADVICE * (found.cause == "limits")
    delivery.require(dataclasses.replace(found.gate, evidence=evidence), advice)
    return cases


def _converted(
    job: _Job, memory: Memory, cases: Sequence[Case], delivery: Delivery, sony: converter.Converter
) -> Gate:
    """If the estimate was too low, the converter's figures set the budget for one more attempt."""
    for is_last in (False, True):
        try:
            found = sony.convert(delivery.path(".onnx"))
        except StageError as error:
            raise _ConverterError(error) from error
        rows = delivery.report.tables["memory"]
        missed = max(found.weights - rows[0]["weight_bytes"], 0)
        rows.append(_memory_row("converter", found.weights, found.run_time))
        beside = memory.beside_kernels + missed
        memory = Memory(memory.kernels, beside, found.run_time, is_measured=True)
        if found.fits or is_last or not memory.can_fit:
            break
        progress.note("The network needs more memory than was estimated. Quantising again.")
        _quantised(job, memory, delivery, cases)
    used = Figure("chip_memory", (found.weights + found.run_time) / 1e6, CHIP_BYTES / 1e6, "MB")
    gate = verdict(*_FIT, (used,))
    refused = dataclasses.replace(gate, status="failed", reason=gate.reason or "it does not fit")
    return gate if found.fits else refused


def _memory_row(source: str, weights: int, run_time: int) -> dict[str, object]:
    return {
        "source": source,
        "weight_bytes": weights,
        "run_time_bytes": run_time,
        "chip_bytes": CHIP_BYTES,
    }


def _set_aside(delivery: Delivery, stem: Path) -> str:
    """An earlier package stays with the ONNX file that it was made from."""
    folder = stem.parent / "unconverted"
    with delivering(folder / stem.name, [".onnx"], delivery.report) as beside:
        shutil.copytree(delivery.folder, beside.folder, dirs_exist_ok=True)
    return f"Earlier results are unchanged. The new model passed its gate, and is in {folder}."
