"""A float model to the IMX500: check, quantise, gate, and only then the slow converter."""

import shutil
from collections.abc import Iterator, Sequence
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
from enginesmith.models.pipeline.driver import Pipeline
from enginesmith.models.pipeline.stage import Stage


class ImxPipeline(Pipeline):
    endings = (".onnx",)

    def __init__(
        self, options: ImxOptions, files: Sequence[Path], sony: converter.Converter | None
    ) -> None:
        """With no `files` a recipe's own samples calibrate. With no converter it stops at ONNX."""
        self._options, self._sony = options, sony
        self._subject = subject = load_subject(options)
        self._metrics = with_known_limits(metrics_for(subject.card), options.limits)
        if subject.samples is None and not files:
            raise InputError("Give calibration photos: --images FOLDER, or --data DATASET.yaml.")
        self._traced, self._memory = _traced(subject)
        if subject.samples is None or files:
            self._images = calibration.from_photos(files, subject.card)
        else:
            self._images = calibration.from_samples(subject.samples)
        self._failure = ""  # The converter's. What was verified is still worth having.
        self.stem = options.output / f"{subject.name}_imx_model" / f"{subject.name}_imx"
        notes = [*subject.notes, *([converter.LICENCE] if sony else [])]
        samples = list(self._images.held_out_names)
        self.report = Report("export", subject.name, subject.origin, notes, samples, kind="imx")
        self.report.details.command = options.command

    def stages(self, delivery: Delivery) -> Iterator[Stage]:
        """If the estimate was too low, the converter's figures set the budget for one more try."""
        from enginesmith.models.imx.stages import ChipStage, QuantisedStage  # Sony's load slowly.

        delivery.declare(".onnx", "narrow")
        how = self._metrics, self._options.gptq_steps, self._memory, delivery.path(".onnx")
        quantised = QuantisedStage(self._subject, self._traced, self._images, *how)
        for is_last in (False, True):
            yield quantised
            if (found := self._converted(quantised.path)) is None:
                break
            quantised.note_converters(found, self.report)
            if found.fits or is_last or not quantised.memory.can_fit:
                break
            progress.note("The network needs more memory than was estimated. Quantising again.")
            delivery.withdraw(quantised.name)
        yield ChipStage(found, "the converter failed" if self._sony else "--until onnx was given")

    def finish(self, delivery: Delivery) -> None:
        for file, lines in camera.label_files(self._subject.card).items():
            (delivery.folder / file).write_bytes(one_to_a_line(lines))
        if self.report.gates[-1].status == "passed":
            self.report.notes += camera.instructions(self._subject.card)
        if self._failure and self.stem.with_name(converter.PACKAGE).exists():
            # An earlier package stays with the ONNX file that it was made from.
            folder = self.stem.parent / "unconverted"
            with delivering(folder / self.stem.name, self.endings, self.report) as beside:
                shutil.copytree(delivery.folder, beside.folder, dirs_exist_ok=True)
            kept = f"The new model passed its gate, and is in {folder}."
            raise StageError(f"{self._failure}\nEarlier results are unchanged. {kept}")

    def run(self) -> Report:
        super().run()
        if self._failure:
            kept = f"The quantised model passed its gate, and is kept in {self.stem.parent}."
            raise StageError(f"{self._failure}\n{kept}")
        return self.report

    def _converted(self, graph: Path) -> converter.ChipMemory | None:
        try:
            return self._sony.convert(graph) if self._sony else None
        except StageError as error:
            self._failure = str(error)
            return None


def _traced(subject: Subject) -> tuple[fx.GraphModule, Memory]:
    """Refuses a model that the chip cannot hold or cannot compute."""
    shape = (3, subject.card.preprocessing.height, subject.card.preprocessing.width)
    with progress.task("Tracing the model"):
        traced = tracing.trace(subject.module, shape)
        memory = estimate(traced, tracing.coordinate_nodes(traced))
        memory.require_fit(subject.name)
        require_supported(traced, shape)
    return traced, memory
