"""A float model to the IMX500: check, quantise, gate, and only then the slow converter."""

import shutil
from collections.abc import Sequence
from pathlib import Path

from torch import fx

from enginesmith.common.base import progress
from enginesmith.common.base.errors import InputError, StageError
from enginesmith.common.delivery.delivery import Delivery, delivering
from enginesmith.common.gates.metrics import with_known_limits
from enginesmith.common.inputs.text_file import one_to_a_line
from enginesmith.common.report.report import Report
from enginesmith.models.imx import camera, converter
from enginesmith.models.imx.metrics import metrics_for
from enginesmith.models.imx.options import ImxOptions
from enginesmith.models.imx.quantisation import calibration, tracing
from enginesmith.models.imx.quantisation.layers import require_supported
from enginesmith.models.imx.quantisation.memory import Memory, estimate
from enginesmith.models.imx.sources.find import load_subject
from enginesmith.models.imx.sources.subject import Subject


def export_imx(
    options: ImxOptions, files: Sequence[Path], sony: converter.Converter | None
) -> Report:
    """With no `files` a recipe's own samples calibrate. With no converter it stops at ONNX."""
    subject = load_subject(options)
    metrics = with_known_limits(metrics_for(subject.card), options.limits)
    if subject.samples is None and not files:
        raise InputError("Give calibration photos: --images FOLDER, or --data DATASET.yaml.")
    traced, memory = _traced(subject)
    if subject.samples is None or files:
        images = calibration.from_photos(files, subject.card)
    else:
        images = calibration.from_samples(subject.samples)
    from enginesmith.models.imx.stages import ChipStage, QuantisedStage  # Sony's tools load slowly.

    notes = [*subject.notes, *([converter.LICENCE] if sony else [])]
    report = Report(
        "export", subject.name, subject.origin, notes, list(images.held_out_names), kind="imx"
    )
    report.details.command = options.command
    stem = options.output / f"{subject.name}_imx_model" / f"{subject.name}_imx"
    with delivering(stem, [".onnx"], report) as delivery:
        delivery.declare(".onnx", "narrow")
        for file, lines in camera.label_files(subject.card).items():
            (delivery.folder / file).write_bytes(one_to_a_line(lines))
        how = metrics, options.gptq_steps, memory
        quantised = QuantisedStage(subject, traced, images, *how, delivery.path(".onnx"))
        quantised.run(delivery, draw=quantised.draw())
        (chip := ChipStage(quantised, sony, delivery)).run(delivery)
        if report.gates[-1].status == "passed":
            report.notes += camera.instructions(subject.card)
        if chip.failure and stem.with_name(converter.PACKAGE).exists():
            raise StageError(f"{chip.failure}\n{_set_aside(delivery, stem)}")
    if chip.failure:
        kept = f"The quantised model passed its gate, and is kept in {stem.parent}."
        raise StageError(f"{chip.failure}\n{kept}")
    return report


def _traced(subject: Subject) -> tuple[fx.GraphModule, Memory]:
    """Refuses a model that the chip cannot hold or cannot compute."""
    shape = (3, subject.card.preprocessing.height, subject.card.preprocessing.width)
    with progress.task("Tracing the model"):
        traced = tracing.trace(subject.module, shape)
        memory = estimate(traced, tracing.coordinate_nodes(traced))
        memory.require_fit(subject.name)
        require_supported(traced, shape)
    return traced, memory


def _set_aside(delivery: Delivery, stem: Path) -> str:
    """An earlier package stays with the ONNX file that it was made from."""
    folder = stem.parent / "unconverted"
    with delivering(folder / stem.name, [".onnx"], delivery.report) as beside:
        shutil.copytree(delivery.folder, beside.folder, dirs_exist_ok=True)
    return f"Earlier results are unchanged. The new model passed its gate, and is in {folder}."
