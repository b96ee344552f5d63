"""The IMX500's two stages: the quantised ONNX file, and the converter's package."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import torch
from torch import fx

from enginesmith.common.base import progress
from enginesmith.common.base.arrays import Sample
from enginesmith.common.base.errors import StageError
from enginesmith.common.delivery.delivery import Delivery
from enginesmith.common.export.recipe import Illustrator
from enginesmith.common.gates.evidence import Evidence
from enginesmith.common.gates.gate import Case, Figure, Finding, Gate, record, verdict
from enginesmith.common.gates.metrics import Metric
from enginesmith.common.gates.trials import require_evidence
from enginesmith.common.graph.contract import Contract
from enginesmith.common.graph.files import load_model
from enginesmith.common.report.report import Report
from enginesmith.models.imx import agreement
from enginesmith.models.imx.card import INPUT, as_input
from enginesmith.models.imx.converter import Converter
from enginesmith.models.imx.packaging import bits_per_layer, float_runner, write_onnx
from enginesmith.models.imx.quantisation import calibration
from enginesmith.models.imx.quantisation.memory import CHIP_BYTES, Memory
from enginesmith.models.imx.quantisation.quantising import quantise
from enginesmith.models.imx.sources.subject import Subject
from enginesmith.models.pipeline.stage import Stage

_NOT_TRIED = ("probes, since every quantised value is bounded", "the chip itself")
_ADVICE = "Calibrate on more images like the camera's, try --gptq, or choose a limit with --limit."


@dataclass(eq=False)
class QuantisedStage(Stage):
    name, compares = agreement.NAMES

    subject: Subject
    traced: fx.GraphModule
    images: calibration.Images
    metrics: Sequence[Metric]
    gptq_steps: int
    memory: Memory
    path: Path

    def make(self) -> None:
        if self.subject.card.task == "other":  # The others' metrics see that nothing is there.
            require_evidence(self._cases)
        quantised = quantise(self.traced, self.images, self.memory, self.gptq_steps)
        example = torch.from_numpy(as_input(self.images.calibration[:1]))
        with progress.task("Writing the quantised ONNX file"):
            write_onnx(quantised, self.subject.card, example, self.path)
        self._layers = bits_per_layer(quantised)

    def judge(self) -> Finding:
        found = agreement.agreement(self.path, self._cases, self.metrics)
        self.advice = _ADVICE if found.cause == "limits" else ""
        return found

    def enter(self, report: Report, gate: Gate) -> Gate:
        weights = sum(row["bytes"] or 0 for row in self._layers) + self.memory.beside_kernels
        estimate = _memory_row("estimate", weights, self.memory.run_time)
        report.tables = {"memory": [estimate], "layers": self._layers}
        report.contract = Contract.of(load_model(self.path)).stored()
        counts = len(self.images.held_out_names), len(self.images.held_out)
        return dataclasses.replace(gate, evidence=Evidence(*counts, not_tried=_NOT_TRIED))

    def draw(self) -> Illustrator:
        pictures = self.subject.card.vision.pictures
        return lambda c: pictures(
            dataclasses.replace(c, inputs={INPUT: as_input(c.inputs[INPUT][:1])})
        )

    @cached_property
    def _cases(self) -> list[Case]:
        views, reference = (
            self.images.held_out,
            float_runner(self.subject.module, self.subject.card),
        )
        name = f"{len(views)} views of {len(self.images.held_out_names)} held-out images"
        return record(reference, [Sample(name, {INPUT: views})], "Running the float model")


class ChipStage(Stage):
    name, compares = "chip", "the converter's memory report against the chip"
    advice = "Use a smaller model, or a smaller --imgsz."
    failure: StageError | None = None  # The converter's. What was verified is still worth having.

    def __init__(
        self, quantised: QuantisedStage, sony: Converter | None, delivery: Delivery
    ) -> None:
        self._quantised, self._sony, self._delivery = quantised, sony, delivery

    def make(self) -> None:
        """If the estimate was too low, the converter's figures set the budget for one more try."""
        stage = self._quantised
        for is_last in (False, True) if self._sony else ():
            try:
                self._found = found = self._sony.convert(stage.path)  # type: ignore[union-attr]
            except StageError as error:
                self.failure = error
                return
            rows = self._delivery.report.tables["memory"]
            beside = stage.memory.beside_kernels + max(found.weights - rows[0]["weight_bytes"], 0)
            rows.append(_memory_row("converter", found.weights, found.run_time))
            stage.memory = Memory(stage.memory.kernels, beside, found.run_time, is_measured=True)
            if found.fits or is_last or not stage.memory.can_fit:
                return
            progress.note("The network needs more memory than was estimated. Quantising again.")
            self._delivery.withdraw(stage.name)
            stage.run(self._delivery, draw=stage.draw())

    def judge(self) -> Finding:
        if self.failure or not self._sony:
            reason = "the converter failed" if self.failure else "--until onnx was given"
            return Finding(Gate(self.name, self.compares, "not run", reason=reason))
        used = (self._found.weights + self._found.run_time) / 1e6
        gate = verdict(
            self.name, self.compares, (Figure("chip_memory", used, CHIP_BYTES / 1e6, "MB"),)
        )
        refused = dataclasses.replace(
            gate, status="failed", reason=gate.reason or "it does not fit"
        )
        return Finding(gate if self._found.fits else refused)


def _memory_row(source: str, weights: int, run_time: int) -> dict[str, object]:
    sizes = {"weight_bytes": weights, "run_time_bytes": run_time, "chip_bytes": CHIP_BYTES}
    return {"source": source, **sizes}
